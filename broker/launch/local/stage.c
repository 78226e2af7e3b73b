#include "broker/launch/local/stage.h"

#include <grp.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "broker/launch/identity.h"
#include "common/base/process.h"

static int map_own_id(const char *file, unsigned id)
{
	char line[64];

	snprintf(line, sizeof(line), "%u %u 1", id, id);
	return file_write_text(AT_FDCWD, file, line);
}

/* An ordinary user needs a user namespace to mount in. Its capabilities end at the exec. */
static int enter_namespaces(struct error *err)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (uid != 0 && (unshare(CLONE_NEWUSER) < 0 ||
			 file_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
			 map_own_id("/proc/self/uid_map", uid) < 0 ||
			 map_own_id("/proc/self/gid_map", gid) < 0))
		return error_sys(err, "make a user namespace");
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_sys(err, "make a mount namespace");
	return 0;
}

/* The launcher has refused links in a profile's mounts; this closes the time since it looked. */
static int open_source(const struct piece *piece, const struct launch *launch)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC };

	if (strings_contain(launch->mount_hosts, piece->host))
		how.resolve = RESOLVE_NO_SYMLINKS;
	return (int)syscall(SYS_openat2, AT_FDCWD, piece->host, &how, sizeof(how));
}

static int place_piece(const struct piece *piece, size_t index, int source)
{
	char place[32], from[32];
	struct stat status = { .st_mode = S_IFDIR };

	snprintf(place, sizeof(place), STAGE "/%zu", index);
	snprintf(from, sizeof(from), "/proc/self/fd/%d", source);
	if ((piece->host && fstat(source, &status) < 0) ||
	    (S_ISDIR(status.st_mode) ? mkdir(place, 0755) : mknod(place, S_IFREG | 0644, 0)) < 0)
		return -1;
	if (piece->host)
		return mount(from, place, NULL, MS_BIND | MS_REC, NULL);
	return mount("tmpfs", place, "tmpfs", MS_NOSUID | MS_NODEV, piece->options);
}

static int build_stage(const struct layout *layout, const struct launch *launch, struct error *err)
{
	int sources[PIECES_MAX];

	/* All are opened first, since the stage hides whatever lies under it. */
	for (size_t i = 0; i < layout->piece_count; i++) {
		const struct piece *piece = &layout->pieces[i];

		sources[i] = piece->host ? open_source(piece, launch) : -1;
		if (piece->host && sources[i] < 0)
			return error_sys(err, "mount %s", piece->host);
	}
	if (mount("tmpfs", STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") < 0)
		return error_sys(err, "mount a tmpfs in a new namespace");
	for (size_t i = 0; i < layout->piece_count; i++)
		if (place_piece(&layout->pieces[i], i, sources[i]) < 0)
			return error_sys(err, "mount %s", layout->pieces[i].path);
	return identity_write(STAGE, launch, launch->id, err);
}

static int limit_open_files(uint64_t wanted, struct error *err)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max = MIN(files.rlim_max, wanted);
		if (setrlimit(RLIMIT_NOFILE, &files) == 0)
			return 0;
	}
	return error_sys(err, "limit open files");
}

int stage_enter(const struct layout *layout, const struct launch *launch, struct error *err)
{
	bool is_root = geteuid() == 0;

	if (chdir("/") < 0)
		return error_sys(err, "enter /");
	if (enter_namespaces(err) < 0 || build_stage(layout, launch, err) < 0 ||
	    limit_open_files(launch->limits.open_files, err) < 0)
		return -1;
	if (!is_root)
		return 0;
	if (launch->uid != 0)
		return process_become((uid_t)launch->uid, (gid_t)launch->gid, err);
	/* Root was asked for. Even with no capability it owns /dev/null, and could chmod the
	 * host's. */
	if (mount(NULL, "/dev", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL) < 0 ||
	    setgroups(0, NULL) < 0 || setgid((gid_t)launch->gid) < 0)
		return error_sys(err, "prepare a sandbox for root");
	return 0;
}
