#include "broker/launch/disk/loop.h"

#include <inttypes.h>
#include <linux/loop.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/wire/scratch.h"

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

/* The two are swapped and every other id stays, since containers in a VM may use any. */
static int write_map(pid_t pid, const char *name, uint64_t stored, uint64_t shown)
{
	uint64_t low = MIN(stored, shown), high = MAX(stored, shown);
	const uint64_t ranges[][3] = { { stored, shown, 1 },
				       { shown, stored, low < high },
				       { 0, 0, low },
				       { low + 1, low + 1, high - low - (low < high) },
				       { high + 1, high + 1, UINT32_MAX - high - 1 } };
	char lines[256] = "";

	for (size_t i = 0, used = 0; i < COUNT(ranges); i++)
		if (ranges[i][2])
			used += (size_t)snprintf(lines + used, sizeof(lines) - used,
						 "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
						 ranges[i][0], ranges[i][1], ranges[i][2]);
	return file_write_text(AT_FDCWD, FORMAT("/proc/%d/%s", pid, name), lines);
}

/* A mapping is given as a user namespace, and only a process can make one. */
static int open_mapping(uint64_t stored, uint64_t uid, uint64_t gid)
{
	int ends[2], mapping = -1;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;

	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);

	/* It stays until our end of the pipe closes. */
	if (pid == 0) {
		close(ends[1]);
		_exit(read(ends[0], &mapping, 1) < 0);
	}
	if (pid > 0 && write_map(pid, "uid_map", stored, uid) == 0 &&
	    write_map(pid, "gid_map", stored, gid) == 0)
		mapping = open(FORMAT("/proc/%d/ns/user", pid), O_RDONLY | O_CLOEXEC);
	fd_close(&ends[0]);
	fd_close(&ends[1]);
	if (pid > 0)
		waitpid(pid, NULL, 0);
	return mapping;
}

int loop_map_owner(int mount, uint64_t stored, uint64_t uid, uint64_t gid, struct error *err)
{
	AUTO_FD int mapping = open_mapping(stored, uid, gid);
	struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint32_t)mapping };

	if (mapping < 0 || mount_setattr(mount, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
		return refuse("give the files to the sandbox's user", err);
	return 0;
}
