/* The kinds of place that a runner can be started in. */
#pragma once

#include "common/base/error.h"

#define TARGET_MAX 256

enum backend {
	BACKEND_DOCKER,
	BACKEND_LOCAL,
	BACKEND_PODMAN,
	BACKEND_CONTAINER,
	BACKEND_PODMAN_CONTAINER,
	BACKEND_SSH,
	BACKEND_COUNT
};

/* Ends with NULL. */
extern const char *const backend_names[BACKEND_COUNT + 1];

static inline bool backend_has_images(uint64_t backend)
{
	return backend == BACKEND_DOCKER || backend == BACKEND_PODMAN;
}

static inline bool backend_is_podman(uint64_t backend)
{
	return backend == BACKEND_PODMAN || backend == BACKEND_PODMAN_CONTAINER;
}

/* The place is someone else's, and the runner is a guest there. Nothing is isolated or limited. */
static inline bool backend_is_attached(uint64_t backend)
{
	return backend >= BACKEND_CONTAINER;
}

/* llama-server's name for a place, such as docker:IMAGE or ssh:TARGET. */
struct runtime {
	enum backend backend;
	const char *target; /* an image, a container or an account; points into the text */
};

extern const char *const runtime_prefixes[BACKEND_COUNT];

/* The messages are those of llama-server's contract. An image's name is not checked. */
int runtime_parse(const char *text, struct runtime *runtime, struct error *err);
int runtime_check_target(const struct runtime *runtime, struct error *err);
