/*
 * cordon-store: writes what the core must not wait for, in the order in which it is sent. It can
 * reach only the server's state_dir, and it distrusts the core.
 */
#include <fcntl.h>
#include <stdio.h>

#include "broker/store/audit.h"
#include "broker/store/file.h"
#include "broker/store/snapshots.h"
#include "broker/store/state.h"
#include "broker/store/sync.h"
#include "broker/store/workspaces.h"
#include "common/base/json.h"
#include "common/filters/programs.h"
#include "common/wire/channel.h"
#include "common/wire/limits.h"
#include "common/wire/service.h"
#include "common/wire/state_dir.h"

#define OWNERS_MAX (64 * MIB)

/*
 * Which names each tenant's sandboxes have had, so that a tool's caller is told when a name stands
 * for a new one. It is a table of hashes, of fixed size. A collision or a failure costs a notice.
 */
#define NAMES_FILE "sandbox-names.v1"

static const char *directory;
static bool keeps_state;
static struct channel core;

static void send_to_core(const struct msg *msg)
{
	struct error err;

	if (channel_send(&core, msg, &err) < 0)
		service_exit(-1, &err);
}

static void send_unended(const char *id, const char *tenant)
{
	send_to_core(&(struct msg){ MSG_AUDIT, .sandbox = id, .audit.tenant = tenant });
}

static int send_owners(struct error *err)
{
	AUTO_FD int fd = open(OWNERS_FILE, O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };

	if (fd < 0 && errno == ENOENT)
		return 0;
	if (fd < 0 || read_all(fd, &text, OWNERS_MAX) < 0)
		return error_sys(err, "read %s/" OWNERS_FILE, directory);
	do {
		struct slice piece = { buffer_bytes(&text), MIN(buffer_size(&text), MIB) };

		send_to_core(&(struct msg){ .type = MSG_OWNERS, .bytes = piece });
		buffer_consume(&text, piece.size);
	} while (buffer_size(&text));
	return 0;
}

/* An empty piece is the last. */
static int take_owners(struct slice piece, struct error *err)
{
	static struct buffer so_far;

	if (buffer_size(&so_far) > OWNERS_MAX ||
	    buffer_append(&so_far, piece.bytes, piece.size) < 0)
		service_exit(error_no_memory(err), err);
	if (piece.size)
		return 0;

	AUTO_BUFFER struct buffer text = so_far;
	AUTO_FD int dir = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_FD int fd =
		open(OWNERS_FILE DRAFT_SUFFIX, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	so_far = (struct buffer){ 0 };
	if (fd < 0 || write_all(fd, buffer_bytes(&text), buffer_size(&text)) < 0 || fsync(fd) < 0 ||
	    rename(OWNERS_FILE DRAFT_SUFFIX, OWNERS_FILE) < 0 || fsync(dir) < 0)
		return error_sys(err, "write %s/" OWNERS_FILE, directory);
	return 0;
}

/* Returns whether it was there already. */
static bool add_name(struct slice hash)
{
	AUTO_FD int file = open(NAMES_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	uint8_t stored[NAME_HASH_SIZE];

	if (hash.size != sizeof(stored))
		return false;

	off_t offset = (hash.bytes[0] << 8 | hash.bytes[1]) * (off_t)sizeof(stored);
	bool was_there = pread(file, stored, sizeof(stored), offset) == sizeof(stored) &&
			 memcmp(stored, hash.bytes, sizeof(stored)) == 0;

	return pwrite(file, hash.bytes, hash.size, offset) >= 0 && was_there;
}

static void answer(const char *failure, bool was_named)
{
	send_to_core(&(struct msg){ MSG_STORED, .stored = { failure, audit_file_room(),
							    audit_is_failing, was_named } });
}

static int take(const struct msg *msg, struct error *err)
{
	bool was_named = false;
	int result = 0;

	if (msg->type == MSG_NAME)
		was_named = add_name(msg->bytes);
	else if (msg->type == MSG_AUDIT && keeps_state)
		result = audit_take(msg, err);
	else if (msg->type == MSG_WORKSPACE && keeps_state)
		result = workspaces_change(msg, err);
	else if (msg->type == MSG_SNAPSHOT_RECORD && keeps_state)
		result = snapshots_change(&msg->snapshot, err);
	else if (msg->type == MSG_OWNERS && keeps_state)
		result = take_owners(msg->bytes, err);
	else
		return error_set(err, ERR_INVALID, "the core sent %s out of turn",
				 msg_name(msg->type));
	answer(result < 0 ? err->message : "", was_named);
	return 0;
}

static int open_log(struct error *err)
{
	return keeps_state ? audit_open(directory, err) : 0;
}

static int check_directory(const char *name, struct error *err)
{
	char path[PATH_MAX];
	struct stat status;

	if (!keeps_state || path_format(path, "%s/%s", directory, name) < 0 ||
	    lstat(path, &status) < 0 || is_our_directory(&status))
		return 0;
	return error_set(
		err, ERR_INVALID,
		"%s must be a directory of this user's that nobody else can write, and not "
		"a link",
		path);
}

/* A core that has gone needs no answers, but all that it sent is still to be written. */
static int serve(struct error *err)
{
	struct msg msg;

	for (;;) {
		int result;

		if (channel_flush(&core, err) < 0)
			buffer_done(&core.out);
		if (channel_fill(&core, err) < 0)
			return err->errnum == EPIPE ? 0 : -1;
		while ((result = channel_receive(&core, &msg, err)) > 0)
			if (take(&msg, err) < 0)
				return -1;
		if (result < 0)
			return -1;
	}
}

static int run(int argc, char **argv, struct error *err)
{
	if (service_init(argc, argv, err) < 0)
		return -1;
	if (argc != 4)
		return error_set(err, ERR_INVALID, "the store needs a directory");
	directory = argv[2];
	keeps_state = streq(argv[3], "state");
	json_object_seed(0);
	channel_init(&core, FD_CHANNEL, FD_CHANNEL, SIZE_MAX);
	if (check_directory(WORKSPACES_DIR, err) < 0 || check_directory(SNAPSHOTS_DIR, err) < 0 ||
	    service_confine(
		    &(struct confinement){ STORE_UID, directory, true, &store_program, open_log },
		    err) < 0 ||
	    (keeps_state &&
	     (snapshots_list(directory, send_to_core, err) < 0 ||
	      workspaces_list(directory, send_to_core, err) < 0 || send_owners(err) < 0)))
		return -1;
	if (keeps_state)
		audit_state_list_sandboxes(send_unended);
	answer("", false);

	int result = serve(err);

	if (keeps_state)
		audit_sync_now();
	return result;
}

int main(int argc, char **argv)
{
	struct error err;

	service_exit(run(argc, argv, &err), &err);
}
