#include "common/wire/backend.h"

#include "common/base/text.h"

const struct backend_properties backends[BACKEND_COUNT] = {
	[BACKEND_DOCKER] = { "cordon-launch-docker", "docker:", .has_images = true,
			     .has_runtimes = true },
	[BACKEND_LOCAL] = { "cordon-launch-local", "local:", .uses_namespaces = true },
	[BACKEND_PODMAN] = { "cordon-launch-docker", "podman:", .has_images = true,
			     .is_podman = true },
	[BACKEND_VM] = { "cordon-launch-vm", .uses_namespaces = true },
	[BACKEND_KUBERNETES] = { "cordon-launch-kubernetes", .has_images = true,
				 .has_runtimes = true },
	[BACKEND_CONTAINER] = { "cordon-launch-container",
				"docker-container:", .is_attached = true },
	[BACKEND_PODMAN_CONTAINER] = { "cordon-launch-container", "podman-container:",
				       .is_podman = true, .is_attached = true },
	[BACKEND_SSH] = { "cordon-launch-ssh", "ssh:", .is_attached = true },
};

const char *const backend_names[] = {
	[BACKEND_DOCKER] = "docker",
	[BACKEND_LOCAL] = "local",
	[BACKEND_PODMAN] = "podman",
	[BACKEND_VM] = "vm",
	[BACKEND_KUBERNETES] = "kubernetes",
	[BACKEND_CONTAINER] = "container",
	[BACKEND_PODMAN_CONTAINER] = "podman-container",
	[BACKEND_SSH] = "ssh",
	NULL,
};

/* A target goes into a URL or onto ssh's command line, where it must not pass for anything else. */
int runtime_check_target(const struct runtime *runtime, struct error *err)
{
	const char *target = runtime->target;
	bool fits = strlen(target) < TARGET_MAX;

	if (runtime->backend == BACKEND_SSH)
		return fits && text_is_made_of(target, CHARS_ALNUM "._@-") && *target != '-'
			       ? 0
			       : error_set(err, ERR_INVALID, "invalid ssh target: %.300s", target);
	if (backend_is_attached(runtime->backend))
		return fits && text_is_made_of(target, CHARS_ALNUM "._-") &&
				       strchr(CHARS_ALNUM, *target)
			       ? 0
			       : error_set(err, ERR_INVALID, "invalid container id: %.300s",
					   target);
	return 0;
}

int runtime_parse(const char *text, struct runtime *runtime, struct error *err)
{
	for (enum backend backend = 0; backend < BACKEND_COUNT; backend++) {
		const char *prefix = backends[backend].runtime_prefix;

		if (prefix && after_prefix(text, prefix)) {
			*runtime = (struct runtime){ backend, text + strlen(prefix) };
			return runtime_check_target(runtime, err);
		}
	}
	return error_set(err, ERR_INVALID, "unknown tool runtime: %.300s", text);
}

bool runtime_is_gvisor(const char *name)
{
	return name && (strstr(name, "runsc") || strstr(name, "gvisor"));
}
