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

static int append_file(struct buffer *into, const char *path, struct error *err)
{
	AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);

	if (file < 0 || read_all(file, into, INITRD_PART_MAX) < 0)
		return error_sys(err, "read %s", path);
	return 0;
}

/* The guest learns nothing of the host's paths. */
static int encode_spec(const struct launch *launch, struct buffer *frame, struct error *err)
{
	const struct msg spec = { .type = MSG_LAUNCH,
				  .launch = { .id = launch->id,
					      .server_id = "vm",
					      .workspace_id = launch->workspace_id,
					      .uid = launch->uid,
					      .gid = launch->gid,
					      .home = launch->home,
					      .limits = launch->limits,
					      .mount_paths = launch->mount_paths,
					      .writable_mounts = launch->writable_mounts,
					      .vm = { .has_docker = launch->vm.has_docker,
						      .preload = launch->vm.preload } } };

	return msg_encode(&spec, frame, err);
}

int image_make_initrd(const struct launch *launch, struct error *err)
{
	AUTO_BUFFER struct buffer archive = { 0 };
	AUTO_BUFFER struct buffer init = { 0 };
	AUTO_BUFFER struct buffer runner = { 0 };
	AUTO_BUFFER struct buffer spec = { 0 };
	AUTO_FD int initrd = memfd_create("initrd", MFD_CLOEXEC);
	char path[PATH_MAX];

	if (image_find(launch, "initrd", path, err) < 0 || append_file(&archive, path, err) < 0 ||
	    process_sibling("cordon-init", path, err) < 0 || append_file(&init, path, err) < 0 ||
	    append_file(&runner, launch->runner_path, err) < 0 ||
	    encode_spec(launch, &spec, err) < 0)
		return -1;
	if (add_entry(&archive, "/init", buffer_slice(&init)) < 0 ||
	    add_entry(&archive, GUEST_RUNNER, buffer_slice(&runner)) < 0 ||
	    add_entry(&archive, GUEST_SPEC, buffer_slice(&spec)) < 0)
		return error_no_memory(err);
	if (initrd < 0 || write_all(initrd, buffer_bytes(&archive), buffer_size(&archive)) < 0)
		return error_sys(err, "write the guest's initrd");
	return fd_take(&initrd);
}
