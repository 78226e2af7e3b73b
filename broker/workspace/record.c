#include "broker/workspace/record.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/base/json.h"
#include "common/wire/state_dir.h"

#define RECORD_BYTES_MAX (64 * KIB)

static bool get_text(const json_t *object, const char *key, char *out, size_t capacity)
{
	const char *text = json_text_or(object, key, NULL);

	return text && (size_t)snprintf(out, capacity, "%s", text) < capacity;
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
	    !get_text(object, "tenant", record->tenant, sizeof(record->tenant)) ||
	    !get_text(object, "user", record->user, sizeof(record->user)) ||
	    !get_text(object, "name", record->name, sizeof(record->name)) ||
	    !text_is_name(record->name))
		return false;
	return record->version > RECORD_VERSION ||
	       (get_text(object, "profile", record->profile, sizeof(record->profile)) &&
		text_is_name(record->profile) &&
		get_text(object, "image", record->image, sizeof(record->image)) &&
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

int record_read(const char *directory, struct record *record, uint64_t *used_unix_ms,
		struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };
	char path[PATH_MAX];
	struct stat status, parent;
	AUTO_FD int fd = path_format(path, "%s/" WORKSPACE_RECORD, directory) < 0
				 ? -1
				 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &status) < 0 || stat(directory, &parent) < 0 ||
	    read_all(fd, &text, RECORD_BYTES_MAX) < 0)
		return error_sys(err, "read %s", path);

	AUTO_JSON json_t *object = json_loadb((const char *)buffer_bytes(&text), buffer_size(&text),
					      JSON_REJECT_DUPLICATES, NULL);

	if (!decode(object, record))
		return error_set(err, ERR_INVALID, "%s is damaged", path);
	/* A backup comes back with its old mtime, but no copy or move can keep both ctimes. */
	*used_unix_ms = MAX(changed_unix_ms(&status), changed_unix_ms(&parent));
	return 0;
}

int record_draft(const char *directory, const struct record *record, struct error *err)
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
	AUTO_FD int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FD int fd =
		dir < 0 ? -1
			: openat(dir, RECORD_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (!text)
		return error_no_memory(err);
	if (fd < 0 || write_all(fd, text, strlen(text)) < 0 || write_all(fd, "\n", 1) < 0)
		return error_sys(err, "write %s/" RECORD_DRAFT, directory);
	return 0;
}

int record_commit(const char *directory, struct error *err)
{
	AUTO_FD int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0 || renameat(dir, RECORD_DRAFT, dir, WORKSPACE_RECORD) < 0)
		return error_sys(err, "write %s/" WORKSPACE_RECORD, directory);
	return 0;
}

void record_touch(const char *directory)
{
	char path[PATH_MAX];

	if (path_format(path, "%s/" WORKSPACE_RECORD, directory) == 0)
		utimensat(AT_FDCWD, path, NULL, 0);
}
