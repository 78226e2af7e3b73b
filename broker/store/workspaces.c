#include "broker/store/workspaces.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/wire/codec.h"
#include "common/wire/limits.h"
#include "common/wire/state_dir.h"

/* JSON can take six bytes for one. */
#define RECORD_BYTES_MAX (64 * KIB + 6 * ATTRIBUTES_BYTES_MAX)

#define PATH_OF(id, rest) FORMAT(WORKSPACES_DIR "/%s" rest, id)

static const char *state_dir;

/* The texts borrow from the list, which may be NULL. */
static bool decode_list(const json_t *list, const char *room[static ATTRIBUTE_ITEMS_MAX],
			struct strings *texts)
{
	*texts = (struct strings){ room, json_array_size(list) };
	for (size_t i = 0; i < texts->count; i++)
		if (i == ATTRIBUTE_ITEMS_MAX ||
		    !(room[i] = json_string_value(json_array_get(list, i))))
			return false;
	return !list || json_is_array(list);
}

static bool decode_attributes(const json_t *object, struct attributes *attributes)
{
	static const char *room[3][ATTRIBUTE_ITEMS_MAX];

	attributes->has_egress = json_object_get(object, "egress");
	return decode_list(json_object_get(object, "env"), room[0], &attributes->env) &&
	       decode_list(json_object_get(object, "labels"), room[1], &attributes->labels) &&
	       decode_list(json_object_get(object, "egress"), room[2], &attributes->egress);
}

/* Of a later version's record, only the first four members are known. The schema has the bounds. */
static bool decode(json_t *object, struct msg *msg)
{
	struct record *record = &msg->workspace.record;
	struct limits *asked = &record->asked;
	AUTO_BUFFER struct buffer frame = { 0 };
	struct error out_of_bounds;

	if (json_unpack(object, "{sI ss ss ss}", "version", &record->version, "tenant",
			&record->tenant, "user", &record->user, "name", &record->name) < 0 ||
	    !record->version || !text_is_name(record->name))
		return false;
	if (record->version <= RECORD_VERSION &&
	    (json_unpack(object, "{ss ss sI sI sI sI s?I s?I sI}", "profile", &record->profile,
			 "image", &record->image, "memory", &asked->memory, "millicpus",
			 &asked->millicpus, "pids", &asked->pids, "disk", &asked->disk, "uid",
			 &record->uid, "gid", &record->gid, "created_ms",
			 &record->created_unix_ms) < 0 ||
	     !text_is_name(record->profile) || !decode_attributes(object, &record->attributes)))
		return false;
	record->snapshot = json_text_or(object, "snapshot", "");
	return msg_encode(msg, &frame, &out_of_bounds) == 0;
}

static uint64_t changed_unix_ms(const struct stat *status)
{
	return (uint64_t)MAX(status->st_ctim.tv_sec, 0) * SECOND_MS +
	       (uint64_t)status->st_ctim.tv_nsec / 1000000;
}

static int read_record(const char *id, void (*take)(const struct msg *msg), struct error *err)
{
	const char *path = PATH_OF(id, "/" WORKSPACE_RECORD);
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };
	struct msg msg = { .type = MSG_WORKSPACE, .sandbox = id };
	struct stat status, parent;

	if (fd < 0 || fstat(fd, &status) < 0 || stat(PATH_OF(id, ""), &parent) < 0 ||
	    read_all(fd, &text, RECORD_BYTES_MAX) < 0)
		return error_sys(err, "read %s/%s", state_dir, path);

	errno = 0;

	AUTO_JSON json_t *object = json_loadb((const char *)buffer_bytes(&text), buffer_size(&text),
					      JSON_REJECT_DUPLICATES, NULL);

	if (!decode(object, &msg))
		return errno == ENOMEM
			       ? error_no_memory(err)
			       : error_set(err, ERR_INVALID, "%s/%s is damaged", state_dir, path);
	/* A backup comes back with its old mtime, but no copy or move can keep both ctimes. */
	msg.workspace.used_unix_ms = MAX(changed_unix_ms(&status), changed_unix_ms(&parent));
	take(&msg);
	return 0;
}

static int list_one(const char *id, void (*take)(const struct msg *msg), struct error *err)
{
	if (read_record(id, take, err) == 0)
		return 0;
	/* Short of memory or descriptors, going on would give its name away. */
	if (err->code != ERR_INVALID && err->errnum != ENOENT && err->errnum != EFBIG)
		return -1;
	if (err->errnum == ENOENT)
		rmdir(PATH_OF(id, "/" WORKSPACE_UNUSED));
	if (rmdir(PATH_OF(id, "")) < 0)
		log_line("warning: a workspace is left alone: %s", err->message);
	return 0;
}

int workspaces_list(const char *directory, void (*take)(const struct msg *msg), struct error *err)
{
	DIR *listing = opendir(WORKSPACES_DIR);
	int result = 0;

	state_dir = directory;
	if (!listing)
		return errno == ENOENT ? 0 : error_sys(err, "read %s/" WORKSPACES_DIR, state_dir);
	for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
		if (text_is_id(entry->d_name))
			result = list_one(entry->d_name, take, err);
	closedir(listing);
	return result;
}

/* An earlier release would pass over these, and start it with too few files or rules. */
static int add_version_2(json_t *object, const struct record *record)
{
	const struct attributes *attributes = &record->attributes;

	if (attributes_are_empty(attributes) && !*record->snapshot)
		return 0;
	return json_object_update_new(object, json_pack("{si ss so so}", "version", 2, "snapshot",
							record->snapshot, "env",
							json_of_strings(attributes->env), "labels",
							json_of_strings(attributes->labels))) |
	       (attributes->has_egress
			? json_object_set_new(object, "egress", json_of_strings(attributes->egress))
			: 0);
}

/* It does not wait for the disk. A launcher does, before the draft may replace a record. */
static int write_draft(const char *id, const struct record *record)
{
	/* clang-format off */
	AUTO_JSON json_t *object = json_pack("{si ss ss ss ss ss sI sI sI sI sI sI sI}",
		"version", 1,
		"tenant", record->tenant,
		"user", record->user,
		"name", record->name,
		"profile", record->profile,
		"image", record->image,
		"memory", (json_int_t)record->asked.memory,
		"millicpus", (json_int_t)record->asked.millicpus,
		"pids", (json_int_t)record->asked.pids,
		"disk", (json_int_t)record->asked.disk,
		"uid", (json_int_t)record->uid,
		"gid", (json_int_t)record->gid,
		"created_ms", (json_int_t)record->created_unix_ms);
	/* clang-format on */
	AUTO_FREE char *text = add_version_2(object, record) < 0 ? NULL : json_dumps(object, 0);
	AUTO_FD int fd =
		open(PATH_OF(id, "/" RECORD_DRAFT), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return !text || fd < 0 || write_all(fd, text, strlen(text)) < 0 ? -1
									: write_all(fd, "\n", 1);
}

static int change(const char *id, enum workspace_op op, const struct record *record)
{
	const char *directory = PATH_OF(id, ""), *file = PATH_OF(id, "/" WORKSPACE_RECORD);
	const char *removed = PATH_OF(id, REMOVED_SUFFIX);

	if (op == WORKSPACE_COMMIT)
		return rename(PATH_OF(id, "/" RECORD_DRAFT), file);
	if (op == WORKSPACE_TOUCH)
		return utimensat(AT_FDCWD, file, NULL, 0);
	if (op == WORKSPACE_REMOVE)
		return rename(directory, removed) == 0 || errno == ENOENT ? 0 : -1;
	if (op == WORKSPACE_MAKE &&
	    ((mkdir(WORKSPACES_DIR, 0700) < 0 && errno != EEXIST) || mkdir(directory, 0700) < 0 ||
	     mkdir(PATH_OF(id, "/" WORKSPACE_UNUSED), 0700) < 0))
		return -1;
	return write_draft(id, record);
}

int workspaces_change(const struct msg *msg, struct error *err)
{
	if (!text_is_id(msg->sandbox))
		return error_set(err, ERR_INVALID, "that is no workspace's id");
	if (change(msg->sandbox, (enum workspace_op)msg->workspace.op, &msg->workspace.record) == 0)
		return 0;
	return error_sys(err, "%s %s/%s",
			 msg->workspace.op == WORKSPACE_REMOVE ? "remove" : "write", state_dir,
			 PATH_OF(msg->sandbox, ""));
}
