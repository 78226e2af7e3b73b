#include "broker/launch/snapshot/copier.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "broker/launch/directory.h"
#include "broker/launch/id_map.h"
#include "broker/launch/local/parts.h"
#include "broker/launch/snapshot/layer.h"
#include "common/base/capabilities.h"
#include "common/base/tree.h"
#include "common/base/userns.h"
#include "common/filters/programs.h"
#include "common/wire/channel.h"
#include "common/wire/image_store.h"
#include "common/wire/state_dir.h"
#include "common/wire/window.h"

#define PATH_OF(spec, id, suffix) FORMAT("%s/%s" suffix, SNAPSHOTS_PATH(spec), id)

/* For any owner and any mode, and for the attributes that say what an overlay has hidden. */
#define LAYERS_CAPABILITIES                                                                        \
	(CAPABILITY(CHOWN) | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(FOWNER) | CAPABILITY(FSETID) |  \
	 CAPABILITY(SYS_ADMIN))

static struct {
	const struct copy *copy;
	struct channel core;
	struct window window;
	struct room room;
	struct parts parts;
	int fd; /* the layer or the archive */
} it;

static int send_to_core(struct msg msg, struct error *err)
{
	return channel_send(&it.core, &msg, err) < 0 ? -1 : channel_flush(&it.core, err);
}

static int receive(struct msg *msg, struct error *err)
{
	int result;

	while ((result = channel_receive(&it.core, msg, err)) == 0)
		if (channel_fill(&it.core, err) < 0)
			return -1;
	return result;
}

/* The image's layers stay in their store for as long as a copy of its record does. */
static int keep_image(int draft)
{
	AUTO_BUFFER struct buffer record = { 0 };

	if (read_all(it.parts.image_record, &record, IMAGE_RECORD_MAX) < 0 ||
	    buffer_append(&record, "", 1) < 0 ||
	    file_create_text(draft, WORKSPACE_ROOT_RECORD DRAFT_SUFFIX, O_EXCL, 0600,
			     (const char *)buffer_bytes(&record)) < 0)
		return -1;
	return renameat(draft, WORKSPACE_ROOT_RECORD DRAFT_SUFFIX, draft, WORKSPACE_ROOT_RECORD);
}

/* Seen through it, the stored owners are the sandbox's ids. The store, as root, cannot enter. */
static int open_layer(int draft, struct error *err)
{
	if (parts_open(&it.parts, err) < 0)
		return -1;

	const struct launch ids = { .uid = it.parts.uid,
				    .gid = it.parts.gid,
				    .has_writable_root = it.parts.image_record >= 0 };
	AUTO_FD int owners = id_map_create(WORKSPACE_OWNER, WORKSPACE_OWNER, &ids);

	if (owners < 0)
		return userns_explain(err);
	if ((ids.has_writable_root && keep_image(draft) < 0) ||
	    mkdirat(draft, SNAPSHOT_LAYER, 0700) < 0 ||
	    fchownat(draft, SNAPSHOT_LAYER, WORKSPACE_OWNER, WORKSPACE_OWNER, 0) < 0)
		return error_sys(err, "make the snapshot");

	/* It stays open, or the mount would go. */
	int mount = tree_clone(draft, SNAPSHOT_LAYER);

	if (mount < 0 || tree_map_owners(mount, owners) < 0) {
		error_sys(err, "mount the snapshot");
		return error_append(err, "; that needs a state_dir on a file system with id-mapped "
					 "mounts, such as ext4, XFS or Btrfs");
	}
	it.fd = openat(mount, ".", O_RDONLY | O_DIRECTORY);
	return it.fd < 0 || fchdir(it.fd) < 0 ? error_sys(err, "open the snapshot") : 0;
}

/* Leaves what is to be its root as the current directory. */
static int open_files(const struct launch *spec, struct error *err)
{
	const char *id = it.copy->snapshot_id, *draft = PATH_OF(spec, id, DRAFT_SUFFIX);

	if (it.copy->op == COPY_FROM_ARCHIVE)
		return chdir(PATH_OF(spec, id, "")) < 0 ||
				       (it.fd = open(SNAPSHOT_ARCHIVE, O_RDONLY | O_NOFOLLOW)) < 0
			       ? error_sys(err, "open %s", PATH_OF(spec, id, "/" SNAPSHOT_ARCHIVE))
			       : 0;

	AUTO_FD int dir =
		(mkdir(SNAPSHOTS_PATH(spec), 0700) < 0 && errno != EEXIST) || mkdir(draft, 0700) < 0
			? -1
			: open(draft, O_PATH | O_DIRECTORY | O_NOFOLLOW);

	if (dir >= 0 && it.copy->op == COPY_TO_LAYER)
		return open_layer(dir, err);
	if (dir < 0 || fchdir(dir) < 0 ||
	    (it.fd = open(SNAPSHOT_ARCHIVE, O_WRONLY | O_CREAT | O_EXCL, 0600)) < 0)
		return error_sys(err, "make %s", draft);
	return 0;
}

static int confine(pid_t parent, struct error *err)
{
	bool makes_layer = it.copy->op == COPY_TO_LAYER;
	struct rlimit files;

	/* Two for each level of a tree. */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	if (makes_layer) {
		setfsgid((gid_t)it.parts.gid);
		setfsuid((uid_t)it.parts.uid);
	}
	/* The change of user has switched the rights over files off. */
	if ((geteuid() == 0 &&
	     (capabilities_keep(LAYERS_CAPABILITIES | CAPABILITY(SYS_CHROOT)) < 0 ||
	      chroot(".") < 0)) ||
	    capabilities_keep(makes_layer ? LAYERS_CAPABILITIES : 0) < 0 ||
	    close(LAUNCHER_FD_CONTROL) < 0 || close(LAUNCHER_FD_CLAIMS) < 0 ||
	    close(LAUNCHER_FD_PARTS) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    getppid() != parent || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &copier_program) < 0)
		return error_sys(err, "confine the copier");
	return 0;
}

static int add_to_archive(struct slice bytes, struct error *err)
{
	uint64_t credit = window_spend(&it.window, bytes.size) ? window_collect(&it.window) : 0;

	if (room_take(&it.room, bytes.size, err) < 0)
		return -1;
	if (write_all(it.fd, bytes.bytes, bytes.size) < 0)
		return error_sys(err, "write the snapshot");
	return credit ? send_to_core((struct msg){ MSG_CREDIT, .credit = credit }, err) : 0;
}

/* As much as the window allows. */
static int send_archive(struct error *err)
{
	static uint8_t bytes[DATA_MAX];

	while (it.fd >= 0 && window_room(&it.window)) {
		ssize_t size = read(it.fd, bytes, window_room(&it.window));
		const struct msg data = { MSG_DATA,
					  .data = { STREAM_STDIN, { bytes, (size_t)size } } };

		if (size < 0)
			return error_sys(err, "read the snapshot");
		if (!window_spend(&it.window, (size_t)size))
			fd_close(&it.fd);
		if (send_to_core(size ? data : (struct msg){ MSG_END_INPUT }, err) < 0)
			return -1;
	}
	return 0;
}

static int take(const struct msg *msg, struct error *err)
{
	bool is_reader = it.copy->op == COPY_FROM_ARCHIVE;

	if (is_reader && msg->type == MSG_CREDIT && window_refill(&it.window, msg->credit))
		return send_archive(err);
	if (msg->type == MSG_DATA && it.copy->op == COPY_TO_ARCHIVE)
		return add_to_archive(msg->data.bytes, err);
	if (msg->type == MSG_DATA && it.copy->op == COPY_TO_LAYER)
		return layer_make(it.fd, &it.parts, it.copy->flattens, &it.room, err) < 0
			       ? -1
			       : send_to_core((struct msg){ MSG_DRAINING }, err);
	if (msg->type == MSG_END_INPUT && !is_reader)
		return send_to_core((struct msg){ MSG_RESULT, .result.written = { it.room.used } },
				    err);
	if (msg->type == MSG_PING && !is_reader)
		return syncfs(it.fd) < 0 ? error_sys(err, "write the snapshot")
					 : send_to_core((struct msg){ MSG_PONG }, err);
	return error_set(err, ERR_UNAVAILABLE, "the copier got %s out of turn",
			 msg_name(msg->type));
}

static _Noreturn void run_child(const struct launch *spec, pid_t parent)
{
	struct error err, gone;
	struct msg msg;

	it.copy = &spec->copy;
	channel_init(&it.core, LAUNCHER_FD_STREAM, LAUNCHER_FD_STREAM, FRAME_MAX);
	if (open_files(spec, &err) == 0 && confine(parent, &err) == 0) {
		it.room = (struct room){ it.fd, it.copy->max_bytes };
		/* For the snapshot's directory and its record. */
		if ((it.copy->op == COPY_FROM_ARCHIVE ? send_archive(&err)
						      : room_take(&it.room, 8 * KIB, &err)) == 0)
			while (receive(&msg, &err) > 0 && take(&msg, &err) == 0)
				;
	}
	send_to_core(msg_of_error(0, &err), &gone);
	/* Or the core's next write could fail before it had read that. */
	while (receive(&msg, &gone) > 0)
		;
	_exit(0);
}

/* Out of its name first, since the store may be about to rename it. */
static int erase_draft(const struct launch *spec, const char *id, struct error *err)
{
	const char *removed = PATH_OF(spec, id, REMOVED_SUFFIX);

	if (rename(PATH_OF(spec, id, DRAFT_SUFFIX), removed) == 0)
		return directory_remove_tree(removed, err);
	return errno == ENOENT ? 0 : error_sys(err, "remove %s", PATH_OF(spec, id, DRAFT_SUFFIX));
}

void copier_run(const struct launch *spec)
{
	pid_t parent = getpid(), child = fork();
	struct error err;

	if (child == 0)
		run_child(spec, parent);
	launcher_release_stream();
	while (!launcher_is_told_to_stop(-1))
		;
	if (child > 0 && kill(child, SIGKILL) == 0)
		waitpid(child, NULL, 0);
	if (spec->copy.op != COPY_FROM_ARCHIVE &&
	    erase_draft(spec, spec->copy.snapshot_id, &err) < 0)
		launcher_left_behind("an unfinished snapshot", err.message);
}

int copier_sweep(const struct launch *spec, struct error *err)
{
	DIR *listing = *spec->workspaces_dir ? opendir(SNAPSHOTS_PATH(spec)) : NULL;
	int result = 0;

	if (!listing)
		return !*spec->workspaces_dir || errno == ENOENT
			       ? 0
			       : error_sys(err, "read %s", SNAPSHOTS_PATH(spec));
	for (const struct dirent *entry; (entry = readdir(listing));) {
		const char *suffix = strchrnul(entry->d_name, '.');
		const char *id = FORMAT("%.*s", (int)(suffix - entry->d_name), entry->d_name);

		if (streq(suffix, DRAFT_SUFFIX) && lock_is_free(id))
			result |= erase_draft(spec, id, err);
		else if (streq(suffix, REMOVED_SUFFIX) && text_is_id(id))
			result |= directory_remove_tree(PATH_OF(spec, id, REMOVED_SUFFIX), err);
	}
	closedir(listing);
	return result;
}
