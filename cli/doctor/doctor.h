/* The parts of a host that `cordon doctor` examines. Each adds to `findings`, an array. */
#pragma once

#include "cli/doctor/findings.h"

/* local.c */
void examine_local(json_t *findings);

/* How this user would get limits for local sandboxes. */
const char *local_limits_remedy(void);

/* engine.c */
struct engine_choice {
	const char *backend; /* docker or podman */
	const char *socket;  /* NULL for Podman's usual one */
	const char *image;   /* NULL if none was named */
	bool is_needed;      /* otherwise its absence is only a warning */
};

/* Returns whether it answers and has the image, so that a sandbox would start with no pull. */
bool examine_engine(json_t *findings, const char *name, struct engine_choice engine);
