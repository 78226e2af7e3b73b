#include "broker/launch/init/boot.h"

#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "broker/launch/disk/disk.h"

#include "broker/launch/disk/loop.h"
#include "broker/launch/program.h"
#include "broker/launch/vm/contract.h"
#include "common/wire/scratch.h"
#include "common/wire/state_dir.h"

#define DEVICE_TIMEOUT_MS (20 * SECOND_MS)
#define DEVICE_POLL_MS 5

/* EXT4_IOC_RESIZE_FS, which Debian 12's kernel headers lack. */
#define GROW_EXT4 _IOW('f', 16, uint64_t)

static int mount_at(const char *path, const char *type, const char *source, unsigned long flags,
		    const char *options, struct error *err)
{
	if (path_make_directories(path, 0755) < 0 || mount(source, path, type, flags, options) < 0)
		return error_sys(err, "mount %s", path);
	return 0;
}

int boot_bind(const char *source, const char *point, struct error *err)
{
	char *directory = FORMAT("%s", point);
	struct stat status;

	if (stat(source, &status) < 0)
		return error_sys(err, "mount %s", point);
	if (!S_ISDIR(status.st_mode))
		strrchr(directory, '/')[1] = '\0';
	if (path_make_directories(directory, 0755) < 0 ||
	    (mknod(point, S_IFREG | 0644, 0) < 0 && errno != EEXIST) ||
	    mount(source, point, NULL, MS_BIND, NULL) < 0)
		return error_sys(err, "mount %s", point);
	return 0;
}

static int load_modules(struct error *err)
{
	for (int number = 0;; number++) {
		const char *path = FORMAT("/modules/%d", number);
		AUTO_FD int module = open(path, O_RDONLY | O_CLOEXEC);

		if (module < 0)
			return 0;
		/* One may be for a processor that this is not. */
		if (syscall(SYS_finit_module, module, "", 0) < 0 && errno != ENODEV)
			return error_sys(err, "load the kernel's module %s", path);
	}
}

int boot_open_disk(const char *serial, struct error *err)
{
	char found[32];

	for (const char *letter = "abc"; *letter; letter++)
		if (file_read_text(AT_FDCWD, FORMAT("/sys/block/vd%c/serial", *letter), found,
				   sizeof(found)) == 0 &&
		    streq(found, serial)) {
			int disk = open(FORMAT("/dev/vd%c", *letter), O_RDONLY | O_CLOEXEC);

			return disk < 0 ? error_sys(err, "open /dev/vd%c", *letter) : disk;
		}
	return error_set(err, ERR_UNAVAILABLE, "the guest has no disk \"%s\"", serial);
}

/* The port appears, and is then connected, in the driver's own time. */
int boot_open_stream(struct error *err)
{
	AUTO_FD int port = -1;
	glob_t found;

	for (uint64_t deadline_ms = now_ms() + DEVICE_TIMEOUT_MS; now_ms() < deadline_ms;
	     poll(NULL, 0, DEVICE_POLL_MS)) {
		if (port < 0 && glob("/dev/vport*p1", 0, NULL, &found) == 0) {
			port = open(*found.gl_pathv, O_RDWR | O_CLOEXEC);
			globfree(&found);
		}
		if (port >= 0 && poll(&(struct pollfd){ .fd = port }, 1, 0) == 0)
			return fd_take(&port);
	}
	return error_set(err, ERR_UNAVAILABLE, "the guest has no channel to the host");
}

/* The image is never written. What little the system changes in it stays in memory. */
static int enter_root(struct error *err)
{
	static const char *const carried[] = { "/dev", "/proc", "/sys", "/run" };
	AUTO_FD int disk = boot_open_disk(DISK_ROOT, err);
	const char *device = FORMAT("/proc/self/fd/%d", disk);

	if (disk < 0 || mount_at("/image", "ext4", device, MS_RDONLY, NULL, err) < 0 ||
	    mount_at("/run", "tmpfs", "tmpfs", MS_NOSUID, "mode=755,size=25%", err) < 0 ||
	    boot_bind(GUEST_RUNNER, "/run" GUEST_RUNNER, err) < 0)
		return -1;
	if (mkdir("/run/changes", 0755) < 0 || mkdir("/run/work", 0700) < 0)
		return error_sys(err, "make the root");
	if (mount_at("/system", "overlay", "overlay", 0,
		     "lowerdir=/image,upperdir=/run/changes,workdir=/run/work", err) < 0)
		return -1;
	for (size_t i = 0; i < COUNT(carried); i++)
		if (mount(carried[i], FORMAT("/system%s", carried[i]), NULL, MS_MOVE, NULL) < 0)
			return error_sys(err, "move %s", carried[i]);
	if (chdir("/system") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
	    chdir("/") < 0)
		return error_sys(err, "enter the root");
	return 0;
}

/* As on the host: a kept workspace's files have one owner, whoever the sandbox's user is. */
static int provide_workspace(const struct launch *launch, struct error *err)
{
	AUTO_FD int top = open(GUEST_DISK, O_RDONLY | O_CLOEXEC);
	const struct directories directories = directories_of_launch(launch);
	bool is_kept = *launch->workspace_id;

	/* While mounted, where the journal makes it safe to cut short. */
	if (is_kept &&
	    ioctl(top, GROW_EXT4, &(uint64_t){ launch->limits.disk / DISK_BLOCK_BYTES }) < 0)
		return error_sys(err, "grow the VM's disk");
	if (disk_make_directories(top, &directories, SPACE_DISK,
				  is_kept ? WORKSPACE_OWNER : launch->uid,
				  is_kept ? WORKSPACE_OWNER : launch->gid, err) < 0)
		return -1;

	AUTO_FD int tree = open_tree(top, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (is_kept && loop_map_owner(tree, WORKSPACE_OWNER, launch, err) < 0)
		return -1;
	if (mkdir(GUEST_SPACE, 0755) < 0 ||
	    move_mount(tree, "", AT_FDCWD, GUEST_SPACE, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return error_sys(err, "make " SANDBOX_WORKSPACE);
	return 0;
}

static int mount_own_disk(const struct launch *launch, struct error *err)
{
	AUTO_FD int disk = boot_open_disk(DISK_OWN, err);
	bool is_kept = *launch->workspace_id;

	if (disk < 0)
		return -1;
	if (is_kept && program_run((const char *[]){ "e2fsck", "-p", PROGRAM_FILE, NULL }, disk, 1,
				   false, err) < 0)
		return error_prefix(
			err, "the VM's disk is damaged; restore a backup, or remove the sandbox");
	if (mount_at(GUEST_DISK, "ext4", FORMAT("/proc/self/fd/%d", disk), 0,
		     "noinit_itable,errors=remount-ro", err) < 0)
		return -1;
	return provide_workspace(launch, err);
}

static int mount_share(struct error *err)
{
	if (program_run((const char *[]){ "modprobe", "-a", "9pnet_virtio", "9p", NULL }, -1, 0,
			false, err) < 0)
		return -1;
	/* Only mapped pages are cached, so that each side sees the other's changes at once. */
	return mount_at(GUEST_SHARE, "9p", SHARE_TAG, MS_NOSUID | MS_NODEV,
			"trans=virtio,version=9p2000.L,msize=512000,cache=mmap", err);
}

int boot(const struct launch *launch, struct error *err)
{
	if (mount_at("/dev", "devtmpfs", "devtmpfs", MS_NOSUID, NULL, err) < 0 ||
	    mount_at("/proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, err) < 0 ||
	    mount_at("/sys", "sysfs", "sysfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, err) < 0 ||
	    load_modules(err) < 0 || enter_root(err) < 0 ||
	    mount_at("/dev/pts", "devpts", "devpts", MS_NOSUID | MS_NOEXEC, NULL, err) < 0 ||
	    mount_at(GUEST_CGROUPS, "cgroup2", "cgroup2", 0, NULL, err) < 0 ||
	    mount_own_disk(launch, err) < 0 || (launch->mount_paths.count && mount_share(err) < 0))
		return -1;
	/* As on a large host, only memory that a job uses counts, and not what it reserves. */
	file_write_text(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1");
	if (sethostname(launch->id, strlen(launch->id)) < 0)
		return error_sys(err, "name the guest");
	if (file_write_text(AT_FDCWD, GUEST_CGROUPS "/cgroup.subtree_control",
			    "+memory +cpu +pids") < 0)
		return error_sys(err, "enable the guest's cgroups");
	return 0;
}
