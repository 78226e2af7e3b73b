#include "runner/confine/space.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "common/base/units.h"
#include "common/wire/scratch.h"
#include "runner/attached.h"
#include "runner/confine/processes.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define FULL_INTERVAL_MS 10

/* One for each file system. Held open, since on some storage drivers each walk from / is slow. */
static struct space_mount {
	dev_t device;
	const char *path, *key;
	uint64_t size;
	enum limit_met met;
	int fd;
} mounts[DIRECTORIES_MAX + 1];
static size_t mount_count;

static uint64_t room, last_used, next_ms = UNLIMITED;
static bool is_out_of_room;

dev_t space_device(const char *path, dev_t own)
{
	const struct directories directories = directories_of_setup(&uplink_setup);
	const struct directory *directory = directories_find(&directories, path);

	return uplink_setup.has_layers && directory ? ~(dev_t)directory->space : own;
}

static void add(struct space_mount mount)
{
	AUTO_FD int fd = open(mount.path, O_PATH | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return;
	mount.device = space_device(mount.path, status.st_dev);
	for (size_t i = 0; i < mount_count; i++)
		if (mounts[i].device == mount.device)
			return;
	mount.fd = fd_take(&fd);
	mounts[mount_count++] = mount;
}

struct totals {
	uint64_t size, used, inodes_used;
};

static struct totals add_up_tmpfs(void)
{
	struct totals totals = { 0 };
	struct statfs fs;

	for (size_t i = 0; i < mount_count; i++) {
		enum space space = mounts[i].met == MET_DISK ? SPACE_DISK : SPACE_TMP;

		if (fstatfs(mounts[i].fd, &fs) < 0 ||
		    (fs.f_type != TMPFS_MAGIC &&
		     (!uplink_setup.has_layers || uplink_setup.limits.on_disk & space)))
			continue;
		totals.size += fs.f_blocks * (uint64_t)fs.f_bsize;
		totals.used += (fs.f_blocks - fs.f_bfree) * (uint64_t)fs.f_bsize;
		totals.inodes_used += fs.f_files - fs.f_ffree;
	}
	return totals;
}

void space_start(const struct limits *attested)
{
	const struct limits *limits = &uplink_setup.limits;
	const struct directories directories = directories_of_setup(&uplink_setup);

	if (runner_is_attached)
		return;
	for (size_t i = 0; i < directories.count; i++) {
		const char *path = directories.items[i].path;

		if (directories.items[i].space == SPACE_TMP)
			add((struct space_mount){ .path = path, "tmp", attested->tmp, MET_TMP });
		else
			add((struct space_mount){ .path = path,
						  limits->is_shared ? "disk and tmp, which follow "
								      "memory unless set"
								    : "disk",
						  attested->disk,
						  MET_DISK });
	}
	add((struct space_mount){
		.path = SANDBOX_SHM, "a sixteenth of memory", attested->shm, MET_SHM });
	/* gVisor's own memory counts too, and running out ends it. */
	room = uplink_setup.is_in_gvisor ? scratch_total_bytes(limits) - limits->shm
					 : limits->memory / 8 * 7;
	if (add_up_tmpfs().size > scratch_total_bytes(limits))
		next_ms = 0;
}

uint64_t space_in_memory(void)
{
	return add_up_tmpfs().used;
}

uint64_t space_used(void)
{
	uint64_t used = 0;
	struct statfs fs;

	for (size_t i = 0; i < mount_count; i++)
		if (mounts[i].met != MET_SHM && fstatfs(mounts[i].fd, &fs) == 0)
			used += (fs.f_blocks - fs.f_bfree) * (uint64_t)fs.f_bsize;
	return used;
}

static bool name_if_full(const struct space_mount *mount, struct error *note)
{
	bool is_shared = mount->met == MET_DISK && uplink_setup.limits.is_shared &&
			 streq(mount->path, SANDBOX_WORKSPACE) && mount_count == 2;
	const char *what = is_shared ? "the space of " SANDBOX_WORKSPACE ", " SANDBOX_TMP
				       " and HOME"
				     : mount->path;
	const char *separator = *note->message ? "; " : "";
	struct statfs fs;

	if (fstatfs(mount->fd, &fs) < 0 || (fs.f_bavail && (fs.f_ffree || !fs.f_files)))
		return false;
	if (fs.f_bavail == 0)
		error_append(note, "%s%s is full (%s: %s)", separator, what, mount->key,
			     QUANTITY(UNIT_BYTES, mount->size));
	else
		error_append(note, "%s%s has its limit of %s files (%s: %s)", separator, what,
			     QUANTITY(UNIT_COUNT, fs.f_files), mount->key,
			     QUANTITY(UNIT_BYTES, mount->size));
	return true;
}

uint64_t space_name_full(struct error *note)
{
	uint64_t met = (uint64_t)is_out_of_room << MET_DISK;

	if (is_out_of_room)
		error_append(note,
			     "%sthe files in " SANDBOX_WORKSPACE ", " SANDBOX_TMP
			     " and HOME fill the sandbox (memory: %s), so no file can grow until "
			     "some are removed",
			     *note->message ? "; " : "",
			     QUANTITY(UNIT_BYTES, uplink_setup.limits.memory));
	for (size_t i = 0; i < mount_count; i++)
		met |= (uint64_t)name_if_full(&mounts[i], note) << mounts[i].met;
	return met;
}

/* Ours too, which each new job inherits. */
static void limit_file_sizes(void)
{
	struct rlimit limit;

	for (pid_t pid = processes_first(); pid > 0; pid = processes_next()) {
		pid_t target = pid == getpid() ? 0 : pid;

		if (prlimit(target, RLIMIT_FSIZE, NULL, &limit) < 0)
			continue;
		/* gVisor holds each write to a pipe to it too. */
		limit.rlim_cur = !is_out_of_room             ? limit.rlim_max
				 : uplink_setup.is_in_gvisor ? DATA_MAX
							     : 0;
		prlimit(target, RLIMIT_FSIZE, &limit, NULL);
	}
}

static void measure(void)
{
	struct totals totals = add_up_tmpfs();
	uint64_t used = totals.used + totals.inodes_used * INODE_COST;
	bool was_out_of_room = is_out_of_room;

	/* Empty files take memory too, and a job can raise its limit again. */
	if (used > MAX(last_used, room + uplink_setup.limits.memory / 32) && was_out_of_room)
		kill(-1, SIGKILL);
	last_used = used;
	is_out_of_room = used >= room;
	if (is_out_of_room || was_out_of_room)
		limit_file_sizes();
	next_ms = now_ms() +
		  (is_out_of_room ? FULL_INTERVAL_MS : 1 + (room - used) / FILLED_BYTES_PER_MS);
}

void space_watch(bool may_have_processes)
{
	if (next_ms == UNLIMITED)
		return;
	if (is_out_of_room || now_ms() >= next_ms)
		measure();
	if (may_have_processes)
		poller_wake_by(next_ms);
}
