/* The parts of `cordon doctor`. */
#pragma once

#include "cli/json.h"
#include "cli/misc.h"
#include "cli/options.h"

/* findings.c */
enum health {
	HEALTH_OK,
	HEALTH_WARN, /* sandboxes work, with less than they might have */
	HEALTH_FAIL
};

/* `remedy` is a line for a shell, or NULL if there is none to give. */
void findings_add(const char *name, enum health health, const char *remedy, const char *format, ...)
	PRINTF(4, 5);

/* Returns the command's exit status. */
int findings_print(bool as_json);

/* trial.c starts real sandboxes, each under its own broker, which explains a failure. */

/* Of the profile that the options name. If `uids` is given, two sandboxes each report theirs. */
int trial_of_options(const struct options *options, unsigned long uids[2], struct error *err);

/* Of a small profile with these settings. */
int trial_of_settings(json_t *settings, unsigned long uids[2], struct error *err);

/* Splits off the command with which some of the broker's messages end. NULL if there is none. */
const char *trial_take_remedy(struct error *err);

/* The same, for the advice to do without a limit. Returns whether a limit is what was lacking. */
bool trial_lacked_limits(struct error *err);

/* local.c */
void examine_local(void);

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
bool examine_engine(const char *name, struct engine_choice engine);
