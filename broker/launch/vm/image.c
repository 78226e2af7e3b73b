#include "broker/launch/vm/image.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "broker/launch/vm/contract.h"
#include "common/base/process.h"
#include "common/wire/codec.h"

#define INITRD_PART_MAX (64 * MIB)

/* packaging/cordon-vm-image chooses the same. */
static int locate(const struct launch *launch, char directory[static PATH_MAX])
{
	char cache[PATH_MAX];

	if (*launch->vm.image)
		return path_format(directory, "%s", launch->vm.image);
	if (geteuid() != 0 && path_of_cache_home(cache) == 0 &&
	    path_format(directory, "%s/cordon/vm", cache) == 0 && access(directory, F_OK) == 0)
		return 0;
	return path_format(directory, "/var/cache/cordon/vm");
}

int image_find(const struct launch *launch, const char *name, char real[static PATH_MAX],
	       struct error *err)
{
	char path[PATH_MAX], recipe[sizeof(IMAGE_FORMAT " ")];
	AUTO_FD int directory = locate(launch, path) < 0 ? -1 : open(path, O_PATH | O_CLOEXEC);

	if (directory < 0 || file_read_text(directory, "recipe", recipe, sizeof(recipe)) < 0 ||
	    !streq(recipe, IMAGE_FORMAT " "))
		return error_set(err, ERR_UNAVAILABLE,
				 "there is no guest image for this release in %s; run: cordon "
				 "vm-image build%s%s",
				 path, *launch->vm.image ? " --output " : "", launch->vm.image);
	if (!realpath(FORMAT("%s/%s", path, name), real))
		return error_sys(err, "find %s/%s", path, name);
	return 0;
}

static int align(struct buffer *archive)
{
	return buffer_append(archive, "\0\0\0", -buffer_size(archive) % 4);
}

/* In cpio's "newc" form: thirteen numbers, then the name and the content, each aligned. */
static int add_entry(struct buffer *archive, const char *name, struct slice content)
{
	return align(archive) |
	       buffer_printf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x", 0,
			     S_IFREG | 0755, 0, 1, 0, content.size, 0, strlen(name) + 1, 0) |
	       buffer_append(archive, name, strlen(name) + 1) | align(archive) |
	       buffer_append(archive, content.bytes, content.size) | align(archive);
}

static int add_program(struct buffer *archive, const char *name, const char *path,
		       struct error *err)
{
	AUTO_BUFFER struct buffer content = { 0 };
	AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);

	if (file < 0 || read_all(file, &content, INITRD_PART_MAX) < 0 ||
	    add_entry(archive, name, buffer_slice(&content)) < 0)
		return error_sys(err, "read %s", path);
	return 0;
}

/* The guest learns nothing of the host's paths. */
static int add_spec(struct buffer *archive, const struct launch *launch, struct error *err)
{
	AUTO_BUFFER struct buffer frame = { 0 };
	const struct msg spec = { .type = MSG_LAUNCH,
				  .launch = { .id = launch->id,
					      .server_id = "vm",
					      .workspace_id = launch->workspace_id,
					      .uid = launch->uid,
					      .gid = launch->gid,
					      .limits = launch->limits,
					      .mount_paths = launch->mount_paths,
					      .writable_mounts = launch->writable_mounts,
					      .vm = { .has_docker = launch->vm.has_docker,
						      .preload = launch->vm.preload } } };

	if (msg_encode(&spec, &frame, err) < 0)
		return -1;
	return add_entry(archive, GUEST_SPEC, buffer_slice(&frame)) < 0 ? error_no_memory(err) : 0;
}

int image_make_initrd(const struct launch *launch, struct error *err)
{
	AUTO_BUFFER struct buffer archive = { 0 };
	AUTO_FD int initrd = memfd_create("initrd", MFD_CLOEXEC);
	char init[PATH_MAX], base[PATH_MAX];

	if (image_find(launch, "initrd", base, err) < 0 ||
	    process_sibling("cordon-init", init, err) < 0)
		return -1;

	AUTO_FD int modules = open(base, O_RDONLY | O_CLOEXEC);

	if (modules < 0 || read_all(modules, &archive, INITRD_PART_MAX) < 0)
		return error_sys(err, "read %s", base);
	if (add_program(&archive, "/init", init, err) < 0 ||
	    add_program(&archive, GUEST_RUNNER, launch->runner_path, err) < 0 ||
	    add_spec(&archive, launch, err) < 0)
		return -1;
	if (initrd < 0 || write_all(initrd, buffer_bytes(&archive), buffer_size(&archive)) < 0)
		return error_sys(err, "write the guest's initrd");
	return fd_take(&initrd);
}
