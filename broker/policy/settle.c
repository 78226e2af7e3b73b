#include "broker/policy/settle.h"

#include "common/base/image.h"
#include "common/wire/scratch.h"

#define VARIABLES_MAX 256
#define USUAL_RETENTION_MS (HOUR_MS * 24 * 30)
/* The guest adds /workspace, and Docker's socket and settings. */
#define VM_MOUNTS_MAX (MOUNTS_MAX - 3)

static int check_backend(struct reader *reader, const struct node *node,
			 const struct profile *profile)
{
	const char *name = backend_names[profile->backend];
	bool is_attached = backend_is_attached(profile->backend);

	if (backend_has_images(profile->backend) && !profile->images.count)
		return reader_fail(reader, node,
				   "the %s backend needs `images`; `backend: local` needs none",
				   name);
	for (size_t i = 0; i < profile->languages.count; i++)
		if (profile->languages.items[i].image && !profile->images.count)
			return reader_fail(reader, document_child(node, "languages"),
					   "the %s backend takes no image", name);
	if (runtime_is_gvisor(profile->runtime) && user_is_root(&profile->user))
		return reader_fail(reader, document_child(node, "user"),
				   "under gVisor, root could write its kernel's controls");
	if (!is_attached)
		return profile->seccomp != SECCOMP_NONE
			       ? 0
			       : reader_fail(reader, document_child(node, "seccomp"),
					     "none is only for a container or an account that is "
					     "someone else's");
	if (!profile->target)
		return reader_fail(reader, node, "the %s backend needs `target`", name);
	if (runtime_check_target(
		    &(struct runtime){ (enum backend)profile->backend, profile->target },
		    reader->err) < 0)
		return reader_blame(reader, document_child(node, "target") ?: node);
	return 0;
}

/* Why the profile's sandboxes cannot be made ahead of a request, or NULL. */
static const char *obstacle_to_pool(const struct profile *profile)
{
	if (backend_is_attached(profile->backend))
		return "the place is someone else's";
	if (profile->names_user)
		return "with " USER_MARK ", a sandbox depends on who asks for it";
	if (profile->images.count && image_is_pattern(profile->images.items[0]))
		return "the first of `images` has a star, so there is no default image";
	return NULL;
}

/* Why they cannot be reset, or NULL. */
static const char *obstacle_to_reuse(const struct profile *profile)
{
	if (backend_is_attached(profile->backend))
		return "the place is someone else's";
	if (profile->backend == BACKEND_VM)
		return "a reset cannot prove that a VM's disk is as it was";
	if (profile->backend == BACKEND_KUBERNETES)
		return "a reset cannot prove that a pod's network is as it was";
	if (runtime_is_gvisor(profile->runtime))
		return "gVisor does not show all that a reset has to check";
	if (user_is_root(&profile->user))
		return "root can change more of one than a reset restores";
	return NULL;
}

static int check_spares(struct reader *reader, const struct node *node,
			const struct profile *profile)
{
	if (profile->pool && obstacle_to_pool(profile))
		return reader_fail(reader, document_child(node, "pool"),
				   "no sandbox can be kept ready: %s", obstacle_to_pool(profile));
	if (profile->reuse && obstacle_to_reuse(profile))
		return reader_fail(reader, document_child(node, "reuse"),
				   "no sandbox can be used again: %s", obstacle_to_reuse(profile));
	if (!profile->reuse && document_child(node, "max_uses"))
		return reader_fail(reader, document_child(node, "max_uses"),
				   "it is only for `reuse: tenant`");
	return 0;
}

static int settle_storage(struct reader *reader, const struct node *node, struct profile *profile)
{
	const char *obstacle = profile_obstacle_to_keeping(profile);

	if (profile->teardown == TEARDOWN_STOP && obstacle)
		return reader_fail(reader, document_child(node, "teardown"),
				   "no workspace can be kept: %s", obstacle);
	if (profile->teardown != TEARDOWN_STOP && profile->retention_ms)
		return reader_fail(reader, document_child(node, "retention"),
				   "it is only for `teardown: stop`");
	if (profile->scratch == SCRATCH_DISK && profile->reuse)
		return reader_fail(reader, document_child(node, "reuse"),
				   "no sandbox can be used again: a reset cannot prove that "
				   "`scratch: disk` is as it was");
	profile->retention_ms = profile->retention_ms ?: USUAL_RETENTION_MS;
	if (profile->scratch == SCRATCH_DISK)
		profile->limits.on_disk =
			ON_DISK_TMP | (profile_mounts_workspace(profile) ? 0 : ON_DISK_WORKSPACE);
	return 0;
}

static int check_preload(struct reader *reader, const struct node *node,
			 const struct vm_settings *vm)
{
	if (!vm->has_docker)
		return reader_fail(reader, node, "it is only for `docker: true`");
	for (size_t i = 0; i < vm->preload.count; i++)
		if (image_is_pattern(vm->preload.items[i]))
			return reader_fail(reader, node, "name each image, with no star");
	return 0;
}

/* Only the guest could put one over the other, and its root could look beneath. */
static int check_vm_mounts(struct reader *reader, const struct node *node,
			   const struct mounts *mounts)
{
	if (mounts->count > VM_MOUNTS_MAX)
		return reader_fail(reader, node, "%zu is over a VM's limit of %d", mounts->count,
				   VM_MOUNTS_MAX);
	for (size_t i = 0; i < mounts->count; i++)
		for (size_t outer = 0; outer < i; outer++)
			if (path_is_within(mounts->items[i].path, mounts->items[outer].path))
				return reader_fail(
					reader, node,
					"in a VM, %.200s cannot lie within another mount",
					mounts->items[i].path);
	return 0;
}

static int settle_vm(struct reader *reader, const struct node *node, struct profile *profile)
{
	const struct node *preload = document_child(node, "preload");
	struct limits *limits = &profile->limits;

	if (profile->tools & TOOLS_FOR_DOCKER && !profile->vm.has_docker)
		return reader_fail(reader, document_child(node, "tools"),
				   "the docker_ tools need `backend: vm` and `docker: true`");
	if (profile->backend != BACKEND_VM)
		return 0;
	if (user_is_root(&profile->user))
		return reader_fail(reader, document_child(node, "user"),
				   "QEMU runs as this user, and so it cannot be root; give the "
				   "files to another");
	if (check_vm_mounts(reader, document_child(node, "mounts"), &profile->mounts) < 0)
		return -1;
	if (preload && check_preload(reader, preload, &profile->vm) < 0)
		return -1;
	limits->on_disk = ON_DISK_WORKSPACE;
	if (!profile->vm.has_docker)
		return 0;
	profile->tools |= profile->tools & TOOLS_ALL ? TOOLS_FOR_DOCKER : 0;
	limits->memory = document_child(node, "memory") ? limits->memory : 2 * GIB;
	limits->millicpus = document_child(node, "cpus") ? limits->millicpus : 2000;
	limits->pids = document_child(node, "pids") ? limits->pids : 1024;
	limits->disk = limits->disk ?: 10 * GIB;
	if (limits->memory < DOCKER_MEMORY_MIN)
		return reader_fail(reader, document_child(node, "memory"),
				   "`docker: true` needs 1g or more");
	return 0;
}

static int settle_pod(struct reader *reader, const struct node *node, struct profile *profile)
{
	struct pod_settings *pod = &profile->pod;

	if (profile->backend != BACKEND_KUBERNETES &&
	    profile->allow_unenforced >> LIMIT_NETWORK & 1)
		return reader_fail(reader, document_child(node, "allow_unenforced"),
				   "\"network\" is only for the kubernetes backend");
	if (profile->backend != BACKEND_KUBERNETES)
		return 0;
	if (!pod->runner_image || image_is_pattern(pod->runner_image))
		return reader_fail(reader, document_child(node, "runner_image") ?: node,
				   "the kubernetes backend needs `runner_image`, with no star: the "
				   "name under which the nodes can get cordon-runner.tar");
	if (profile->mounts.count)
		return reader_fail(reader, document_child(node, "mounts"),
				   "a pod cannot see the server's files; upload them instead");
	if (user_is_root(&profile->user))
		return reader_fail(reader, document_child(node, "user"),
				   "a restricted pod cannot run as root");
	if (profile->scratch == SCRATCH_DISK && !(profile->allow_unenforced >> LIMIT_DISK & 1))
		return reader_fail(reader, document_child(node, "scratch"),
				   "nothing stops a pod's write to its node's disk, so this needs "
				   "`allow_unenforced: [disk]`");
	pod->cluster.kubectl = pod->cluster.kubectl ?: "kubectl";
	pod->cluster.kubeconfig = pod->cluster.kubeconfig ?: "";
	pod->cluster.context = pod->cluster.context ?: "";
	pod->cluster.namespace = pod->cluster.namespace ?: "cordon-sandboxes";
	pod->needs_canary = profile->loopback == LOOPBACK_ANY;
	pod->reserved_millicpus = pod->reserved_millicpus ?: 50;
	pod->schedule_timeout_ms = pod->schedule_timeout_ms ?: 30 * SECOND_MS;
	pod->start_timeout_ms = pod->start_timeout_ms ?: pod->schedule_timeout_ms + 5 * MINUTE_MS;
	return 0;
}

int profile_settle(struct reader *reader, const struct node *node, struct profile *profile)
{
	if (check_backend(reader, node, profile) < 0)
		return -1;
	if (profile->env.count + profile->env_allow.count > VARIABLES_MAX)
		return reader_fail(reader, node, "env and env_allow are over the limit of %d names",
				   VARIABLES_MAX);

	profile->names_user = profile->user.is_callers || strstr(profile->cwd ?: "", USER_MARK);
	for (size_t i = 0; i < profile->mounts.count; i++)
		profile->names_user |= strstr(profile->mounts.items[i].host, USER_MARK) ||
				       strstr(profile->mounts.items[i].path, USER_MARK);
	if (check_spares(reader, node, profile) < 0 || settle_storage(reader, node, profile) < 0 ||
	    settle_vm(reader, node, profile) < 0 || settle_pod(reader, node, profile) < 0)
		return -1;
	if (!profile->timeout_ms)
		profile->timeout_ms = MIN(MINUTE_MS, profile->max_timeout_ms);
	if (profile->timeout_ms > profile->max_timeout_ms)
		return reader_fail(reader, document_child(node, "timeout"),
				   "%s is over max_timeout, %s",
				   QUANTITY(UNIT_MS, profile->timeout_ms),
				   QUANTITY(UNIT_MS, profile->max_timeout_ms));

	struct limits fitted = profile->limits;

	return scratch_fit(&fitted, reader->err) < 0 ? reader_blame(reader, node) : 0;
}
