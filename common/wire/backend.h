/* The kinds of place that a runner can be started in. */
#pragma once

#include "common/base/error.h"

#define TARGET_MAX 256

enum backend {
	BACKEND_DOCKER,
	BACKEND_LOCAL,
	BACKEND_PODMAN,
	BACKEND_VM,
	BACKEND_KUBERNETES,
	BACKEND_CONTAINER,
	BACKEND_PODMAN_CONTAINER,
	BACKEND_SSH,
	BACKEND_COUNT
};

struct backend_properties {
	const char *launcher;       /* its executable, which stands beside the others */
	const char *runtime_prefix; /* in llama-server's names for places; or NULL */
	bool has_images;            /* it needs one, and an engine or a cluster keeps them */
	bool has_runtimes;
	bool is_podman;
	bool uses_namespaces; /* which its launcher starts, in a cgroup of its own making */
	bool is_attached;     /* to someone else's place, where nothing is isolated or limited */
};

extern const struct backend_properties backends[BACKEND_COUNT];

/* Apart from the table, since it is also the list of a policy's choices. Ends with NULL. */
extern const char *const backend_names[BACKEND_COUNT + 1];

static inline bool backend_has_images(uint64_t backend)
{
	return backends[backend].has_images;
}

static inline bool backend_has_runtimes(uint64_t backend)
{
	return backends[backend].has_runtimes;
}

static inline bool backend_is_podman(uint64_t backend)
{
	return backends[backend].is_podman;
}

static inline bool backend_uses_namespaces(uint64_t backend)
{
	return backends[backend].uses_namespaces;
}

static inline bool backend_is_attached(uint64_t backend)
{
	return backend < BACKEND_COUNT && backends[backend].is_attached;
}

/* llama-server's name for a place, such as docker:IMAGE or ssh:TARGET. */
struct runtime {
	enum backend backend;
	const char *target; /* an image, a container or an account; points into the text */
};

/* The messages are those of llama-server's contract. An image's name is not checked. */
int runtime_parse(const char *text, struct runtime *runtime, struct error *err);
int runtime_check_target(const struct runtime *runtime, struct error *err);

/* Of a profile's `runtime`, which is an engine's name for one, or empty or NULL. */
bool runtime_is_gvisor(const char *name);
