#include "broker/policy/vm.h"

#include "common/base/image.h"
#include "common/base/io.h"
#include "common/wire/scratch.h"

#define DOCKER_MEMORY_MIN GIB

uint64_t vm_least_memory(const struct profile *profile)
{
	return profile->vm.has_docker ? DOCKER_MEMORY_MIN : MEMORY_MIN;
}

static int check_preload(struct reader *reader, const struct node *node,
			 const struct vm_settings *vm)
{
	if (!vm->has_docker)
		return reader_fail(reader, node, "it is only for `docker: true`");
	if (vm->preload.count > PRELOADS_MAX)
		return reader_fail(reader, node, "%zu is over the limit of %d", vm->preload.count,
				   PRELOADS_MAX);
	for (size_t i = 0; i < vm->preload.count; i++)
		if (image_is_pattern(vm->preload.items[i]))
			return reader_fail(reader, node, "name each image, with no star");
	return 0;
}

/* Only the guest could put one over the other, and its root could look beneath. */
static int check_mounts(struct reader *reader, const struct node *node, const struct mounts *mounts)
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

int vm_settle(struct reader *reader, const struct node *node, struct profile *profile)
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
	if (check_mounts(reader, document_child(node, "mounts"), &profile->mounts) < 0)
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
