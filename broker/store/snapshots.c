#include "broker/store/snapshots.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "common/base/io.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/wire/codec.h"
#include "common/wire/limits.h"
#include "common/wire/state_dir.h"

#define RECORD_BYTES_MAX (64 * KIB)
#define PATH_OF(id, rest) FORMAT(SNAPSHOTS_DIR "/%s" rest, id)

static const char *state_dir;

/* Of a later version's record, only the first six members are known. The schema has the bounds. */
static bool decode(json_t *object, struct msg *msg)
{
	struct snapshot_info *snapshot = &msg->snapshot;
	struct record *record = &snapshot->record;
	AUTO_BUFFER struct buffer frame = { 0 };
	struct error out_of_bounds;
	int is_layer = 0, has_root = 0;

	if (json_unpack(object, "{sI ss ss ss ss sI}", "version", &record->version, "tenant",
			&record->tenant, "user", &record->user, "name", &record->name, "parent",
			&record->snapshot, "size_bytes", &snapshot->size) < 0 ||
	    !record->version ||
	    (record->version <= SNAPSHOT_VERSION &&
	     json_unpack(object, "{s?s ss ss sb sb sI}", "sandbox", &snapshot->sandbox, "profile",
			 &record->profile, "image", &record->image, "layer", &is_layer, "root",
			 &has_root, "created_ms", &record->created_unix_ms) < 0))
		return false;
	snapshot->is_layer = is_layer;
	snapshot->has_root = has_root;
	return msg_encode(msg, &frame, &out_of_bounds) == 0;
}

static int list_one(const char *id, void (*take)(const struct msg *msg), struct error *err)
{
	struct msg msg = { MSG_SNAPSHOT_RECORD, .snapshot.id = id };
	AUTO_FD int fd = open(PATH_OF(id, "/" SNAPSHOT_RECORD), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };

	if ((msg.snapshot.is_deleted = fd < 0 && errno == ENOENT))
		fd = open(PATH_OF(id, "/" SNAPSHOT_DELETED_RECORD),
			  O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	/* Short of memory or descriptors, going on could erase its parent. */
	if ((fd < 0 || read_all(fd, &text, RECORD_BYTES_MAX) < 0) && errno != ENOENT &&
	    errno != EFBIG)
		return error_sys(err, "read %s/%s", state_dir, PATH_OF(id, ""));
	errno = 0;

	AUTO_JSON json_t *object = json_loadb((const char *)buffer_bytes(&text), buffer_size(&text),
					      JSON_REJECT_DUPLICATES, NULL);

	if (decode(object, &msg))
		take(&msg);
	else if (errno == ENOMEM)
		return error_no_memory(err);
	else
		log_line("warning: a snapshot is left alone: the record in %s/%s is damaged",
			 state_dir, PATH_OF(id, ""));
	return 0;
}

int snapshots_list(const char *directory, void (*take)(const struct msg *msg), struct error *err)
{
	DIR *listing = opendir(SNAPSHOTS_DIR);
	int result = 0;

	state_dir = directory;
	if (!listing)
		return errno == ENOENT ? 0 : error_sys(err, "read %s/" SNAPSHOTS_DIR, state_dir);
	for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
		if (text_is_id(entry->d_name))
			result = list_one(entry->d_name, take, err);
	closedir(listing);
	return result;
}

static int write_record(const struct snapshot_info *snapshot)
{
	const struct record *record = &snapshot->record;
	/* clang-format off */
	AUTO_JSON json_t *object = json_pack("{si ss ss ss ss ss sI ss ss sb sb sI}",
		"version", SNAPSHOT_VERSION,
		"sandbox", snapshot->sandbox,
		"tenant", record->tenant,
		"user", record->user,
		"name", record->name,
		"parent", record->snapshot,
		"size_bytes", (json_int_t)snapshot->size,
		"profile", record->profile,
		"image", record->image,
		"layer", snapshot->is_layer,
		"root", snapshot->has_root,
		"created_ms", (json_int_t)record->created_unix_ms);
	/* clang-format on */
	AUTO_FREE char *text = json_dumps(object, 0);
	const char *path = FORMAT("%s/%s", PATH_OF(snapshot->id, DRAFT_SUFFIX),
				  snapshot->is_deleted ? SNAPSHOT_DELETED_RECORD : SNAPSHOT_RECORD);

	return text ? file_create_text(AT_FDCWD, path, O_EXCL, 0600, FORMAT("%s\n", text)) : -1;
}

/* The last two need no room on the disk. */
static int change(const struct snapshot_info *snapshot)
{
	const char *id = snapshot->id;

	if (snapshot->op == SNAPSHOT_DRAFT)
		return write_record(snapshot);
	if (snapshot->op == SNAPSHOT_COMMIT)
		return rename(PATH_OF(id, DRAFT_SUFFIX), PATH_OF(id, ""));

	int result = snapshot->op == SNAPSHOT_DELETE
			     ? rename(PATH_OF(id, "/" SNAPSHOT_RECORD),
				      PATH_OF(id, "/" SNAPSHOT_DELETED_RECORD))
			     : rename(PATH_OF(id, ""), PATH_OF(id, REMOVED_SUFFIX));

	return result < 0 && errno != ENOENT ? -1 : 0;
}

int snapshots_change(const struct snapshot_info *snapshot, struct error *err)
{
	if (!text_is_id(snapshot->id))
		return error_set(err, ERR_INVALID, "that is no snapshot's id");
	return change(snapshot) < 0
		       ? error_sys(err, "change %s/%s", state_dir, PATH_OF(snapshot->id, ""))
		       : 0;
}
