#include "broker/launch/disk/loop.h"

#include "broker/launch/id_map.h"
#include "common/base/tree.h"
#include "common/wire/scratch.h"

#include <linux/loop.h>
#include <sys/ioctl.h>

/* Another launcher can take the device that was free. */
#define ATTEMPTS_MAX 1000

static int refuse(const char *step, struct error *err)
{
	error_sys(err, "%s", step);
	return error_append(err, "; space on disk needs Linux 5.12 or later, with loop devices, "
				 "ext4 and user namespaces");
}

static int open_device(int image, char path[static PATH_MAX])
{
	/* Direct, or the host would cache each block a second time. */
	const struct loop_config config = { .fd = (uint32_t)image,
					    .block_size = DISK_BLOCK_BYTES,
					    .info.lo_flags =
						    LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO };
	AUTO_FD int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

	for (int attempt = 0; control >= 0 && attempt < ATTEMPTS_MAX; attempt++) {
		int number = ioctl(control, LOOP_CTL_GET_FREE);

		if (number < 0 || path_format(path, "/dev/loop%d", number) < 0)
			return -1;

		AUTO_FD int device = open(path, O_RDWR | O_CLOEXEC);

		if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
			return fd_take(&device);
		if (errno != EBUSY && errno != ENXIO)
			return -1;
	}
	return -1;
}

int loop_mount(int image, bool must_last, struct error *err)
{
	char path[PATH_MAX];
	AUTO_FD int device = open_device(image, path);

	if (device < 0)
		return refuse("get a loop device", err);

	AUTO_FD int context = fsopen("ext4", FSOPEN_CLOEXEC);

	if (context < 0)
		return refuse("mount the image", err);
	/* Zeroing the tables of inodes would punch holes in what has been reserved. */
	if (fsconfig(context, FSCONFIG_SET_STRING, "source", path, 0) < 0 ||
	    fsconfig(context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) < 0 ||
	    fsconfig(context, FSCONFIG_SET_STRING, "errors", "remount-ro", 0) < 0 ||
	    fsconfig(context, FSCONFIG_SET_FLAG, must_last ? "barrier" : "nobarrier", NULL, 0) <
		    0 ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return error_sys(err, "mount the image");

	int mount = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);

	return mount < 0 ? error_sys(err, "mount the image") : mount;
}

int loop_map_owner(int mount, uint64_t stored, const struct launch *launch, struct error *err)
{
	AUTO_FD int mapping = id_map_create(stored, stored, launch);

	if (mapping < 0 || tree_map_owners(mount, mapping) < 0)
		return refuse("give the files to the sandbox's user", err);
	return 0;
}
