#include "broker/store/workspaces.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "common/base/image.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/wire/limits.h"
#include "common/wire/state_dir.h"

#define RECORD_BYTES_MAX (64 * KIB)

static const char *state_dir;

struct path {
	char text[64];
};

static struct path path_of(const char *id, const char *rest)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), WORKSPACES_DIR "/%s%s", id, rest);
	return path;
}

static bool get_text(const json_t *object, const char *key, size_t max_length, const char **out)
{
	return (*out = json_text_or(object, key, NULL)) && strlen(*out) <= max_length;
}

static bool get_number(const json_t *object, const char *key, uint64_t *out)
{
	const json_t *value = json_object_get(object, key);

	*out = (uint64_t)json_integer_value(value);
	return json_is_integer(value) && *out < UNLIMITED;
}

static bool get_id(const json_t *object, const char *key, uint64_t *out)
{
	return !json_object_get(object, key) || (get_number(object, key, out) && *out <= INT32_MAX);
}

static bool decode(const json_t *object, struct record *record)
{
	*record = (struct record){ 0 };
	if (!get_number(object, "version", &record->version) || !record->version ||
	    !get_text(object, "tenant", TENANT_NAME_MAX, &record->tenant) ||
	    !get_text(object, "user", NAME_MAX_LENGTH, &record->user) ||
	    !get_text(object, "name", NAME_MAX_LENGTH, &record->name) ||
	    !text_is_name(record->name))
		return false;
	return record->version > RECORD_VERSION ||
	       (get_text(object, "profile", NAME_MAX_LENGTH, &record->profile) &&
		text_is_name(record->profile) &&
		get_text(object, "image", IMAGE_NAME_MAX - 1, &record->image) &&
		get_number(object, "memory", &record->asked.memory) &&
		get_number(object, "millicpus", &record->asked.millicpus) &&
		get_number(object, "pids", &record->asked.pids) &&
		get_number(object, "disk", &record->asked.disk) &&
		get_id(object, "uid", &record->uid) && get_id(object, "gid", &record->gid) &&
		get_number(object, "created_ms", &record->created_unix_ms));
}

static uint64_t changed_unix_ms(const struct stat *status)
{
	return (uint64_t)MAX(status->st_ctim.tv_sec, 0) * SECOND_MS +
	       (uint64_t)status->st_ctim.tv_nsec / 1000000;
}

static int read_record(const char *id, void (*take)(const struct msg *msg), struct error *err)
{
	const struct path path = path_of(id, "/" WORKSPACE_RECORD);
	AUTO_FD int fd = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };
	struct msg msg = { .type = MSG_WORKSPACE, .sandbox = id };
	struct stat status, parent;

	if (fd < 0 || fstat(fd, &status) < 0 || stat(path_of(id, "").text, &parent) < 0 ||
	    read_all(fd, &text, RECORD_BYTES_MAX) < 0)
		return error_sys(err, "read %s/%s", state_dir, path.text);

	AUTO_JSON json_t *object = json_loadb((const char *)buffer_bytes(&text), buffer_size(&text),
					      JSON_REJECT_DUPLICATES, NULL);

	if (!decode(object, &msg.workspace.record))
		return error_set(err, ERR_INVALID, "%s/%s is damaged", state_dir, path.text);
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
		rmdir(path_of(id, "/" WORKSPACE_UNUSED).text);
	if (rmdir(path_of(id, "").text) < 0)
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

/* It does not wait for the disk. A launcher does, before the draft may replace a record. */
static int write_draft(const char *id, const struct record *record)
{
	/* clang-format off */
	AUTO_JSON json_t *object = json_pack("{si ss ss ss ss ss sI sI sI sI sI sI sI}",
		"version", RECORD_VERSION,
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
	AUTO_FREE char *text = json_dumps(object, 0);
	AUTO_FD int fd = open(path_of(id, "/" RECORD_DRAFT).text,
			      O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return !text || fd < 0 || write_all(fd, text, strlen(text)) < 0 ? -1
									: write_all(fd, "\n", 1);
}

static int change(const char *id, enum workspace_op op, const struct record *record)
{
	const struct path directory = path_of(id, ""), file = path_of(id, "/" WORKSPACE_RECORD);

	if (op == WORKSPACE_COMMIT)
		return rename(path_of(id, "/" RECORD_DRAFT).text, file.text);
	if (op == WORKSPACE_TOUCH)
		return utimensat(AT_FDCWD, file.text, NULL, 0);
	if (op == WORKSPACE_REMOVE)
		return rename(directory.text, path_of(id, REMOVED_SUFFIX).text) < 0 &&
				       errno != ENOENT
			       ? -1
			       : 0;
	if (op == WORKSPACE_MAKE && ((mkdir(WORKSPACES_DIR, 0700) < 0 && errno != EEXIST) ||
				     mkdir(directory.text, 0700) < 0 ||
				     mkdir(path_of(id, "/" WORKSPACE_UNUSED).text, 0700) < 0))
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
			 path_of(msg->sandbox, "").text);
}
