#include "images/store.h"

#include <glob.h>
#include <stdio.h>
#include <sys/file.h>

#include "common/base/image.h"
#include "common/base/tree.h"
#include "common/base/units.h"
#include "common/wire/state_dir.h"
#include "images/draft.h"
#include "images/files.h"
#include "images/lower.h"
#include "images/progress.h"

#define DRAFTS "drafts"

/* Not root, so that cordon-store, which has root's files but no capability, cannot enter. */
#define STORE_OWNER (ID_BLOCKS_START - 1)

#define RECORD_OF(name) FORMAT(IMAGES_NAMES "/%s", digest_of(slice_of_text(name)).text)
#define AUTO_GLOB __attribute__((cleanup(globfree)))

/* The version's file. Work on a name locks one byte of it, and a collection locks it all. */
static int locks = -1;

static int check_version(const char *path, struct error *err)
{
	const char *wanted = FORMAT("%d\n", IMAGES_VERSION);
	char found[16] = "";

	if ((locks = open(IMAGES_VERSION_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) <
		    0 ||
	    read(locks, found, sizeof(found) - 1) < 0 ||
	    (!*found && pwrite(locks, wanted, strlen(wanted), 0) < 0))
		return error_sys(err, "open %s/" IMAGES_VERSION_FILE, path);
	if (*found && !streq(found, wanted))
		return error_set(
			err, ERR_UNAVAILABLE,
			"%s is a store of version %d, and this Cordon knows only version %d", path,
			atoi(found), IMAGES_VERSION);
	return 0;
}

int store_open(const char *state_dir, struct error *err)
{
	static const char *const parts[] = { IMAGES_LAYERS, IMAGES_NAMES, IMAGES_UNNAMED, DRAFTS };
	const char *path = FORMAT("%s/" IMAGES_DIR, state_dir);
	struct stat status;

	/* As a server makes it. */
	if (path_make_directories(state_dir, 0711) < 0 || stat(state_dir, &status) < 0)
		return error_sys(err, "make %s", state_dir);
	if (!is_our_directory(&status))
		return error_set(err, ERR_INVALID, STATE_DIR_RULE ": %s", state_dir);

	/* Through a link, ".." would not lead to the workspaces whose layers must stay. */
	if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
		return error_set(err, ERR_INVALID,
				 "%s is a link; to have it on another disk, mount that there",
				 path);

	AUTO_FD int store = mkdir(path, 0700) < 0 && errno != EEXIST
				    ? -1
				    : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (store < 0 || fchdir(store) < 0 || fchmod(store, 0700) < 0 ||
	    (geteuid() == 0 && fchown(store, STORE_OWNER, STORE_OWNER) < 0))
		return error_sys(err, "open %s", path);
	if (check_version(path, err) < 0)
		return -1;
	for (size_t i = 0; i < COUNT(parts); i++)
		if (mkdir(parts[i], 0700) < 0 && errno != EEXIST)
			return error_sys(err, "make %s/%s", path, parts[i]);
	return 0;
}

/* A length of 0 is all. Returns 0 if it is taken, and it is not to wait. */
static int lock(off_t start, off_t length, bool waits, struct error *err)
{
	while (fcntl(locks, F_SETLK, &(struct flock){ F_WRLCK, SEEK_SET, start, length }) < 0) {
		if (errno != EAGAIN && errno != EACCES)
			return error_sys(err, "lock the store");
		if (!waits)
			return 0;
		progress_show("waiting for another pull");
		if (progress_pause(err) < 0)
			return -1;
	}
	return 1;
}

int store_begin(const char *name, char draft[static PATH_MAX], struct error *err)
{
	const struct digest digest = digest_of(slice_of_text(name));

	path_format(draft, DRAFTS "/%.15s", digest.text);
	if (lock(strtoll(strchr(draft, '/') + 1, NULL, 16), 1, true, err) < 0 ||
	    files_remove(draft, err) < 0)
		return -1;
	if (mkdir(draft, 0700) < 0 || mkdir(FORMAT("%s/" DRAFT_LAYERS, draft), 0700) < 0 ||
	    mkdir(FORMAT("%s/" DRAFT_STORED, draft), 0700) < 0)
		return error_sys(err, "make a directory in the store");
	return 0;
}

bool store_has(const char *name)
{
	return access(RECORD_OF(name), F_OK) == 0;
}

static json_t *read_record(const char *path, struct error *err)
{
	AUTO_FD int fd = open_resolving(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW, 0);
	json_t *record = fd < 0 ? NULL : image_record_read(fd);
	char whole[PATH_MAX];

	if (!record)
		error_set(err, ERR_UNAVAILABLE, "the record %s is damaged, or of a later version",
			  realpath(path, whole) ?: path);
	return record;
}

/* A launcher may have it locked, and it must then be found for its layers to stay. */
static int keep_unnamed(const char *path)
{
	struct stat status;

	if (lstat(path, &status) < 0)
		return -1;
	return link(path, FORMAT(IMAGES_UNNAMED "/%ju", (uintmax_t)status.st_ino)) < 0 &&
			       errno != EEXIST
		       ? -1
		       : 0;
}

/* Another image's pull may have brought it meanwhile. */
static int take_layer(int drafted, const char *digest, struct error *err)
{
	const char *path = FORMAT(IMAGES_LAYERS "/%s", digest);
	AUTO_FD int layer = layer_open(drafted, digest, O_PATH | O_DIRECTORY);

	if (layer < 0 ? access(path, F_OK) < 0
		      : renameat2(drafted, digest, AT_FDCWD, path, RENAME_NOREPLACE) < 0 &&
				errno != EEXIST)
		return error_sys(err, "store the layer %s", digest);
	return 0;
}

/* The layers are on the disk before their names are, and those before the record's. */
static int write_record(const char *draft, const char *name, const json_t *record,
			struct error *err)
{
	const char *path = FORMAT("%s.record", draft);
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0 || json_dumpfd(record, fd, JSON_COMPACT) < 0 || syncfs(fd) < 0 ||
	    (keep_unnamed(RECORD_OF(name)) < 0 && errno != ENOENT) ||
	    rename(path, RECORD_OF(name)) < 0 || syncfs(fd) < 0)
		return error_sys(err, "write its record");
	return 0;
}

json_t *store_commit(const char *draft, const char *name, struct error *err)
{
	AUTO_JSON json_t *record = read_record(FORMAT("%s/" DRAFT_RECORD, draft), err);
	AUTO_FD int drafted =
		layer_open(AT_FDCWD, FORMAT("%s/" DRAFT_LAYERS, draft), O_RDONLY | O_DIRECTORY);
	uint64_t size = 0;
	json_t *layer;
	size_t i;

	if (!record || (syncfs(drafted) < 0 && error_sys(err, "write its layers")))
		return NULL;
	json_array_foreach(json_object_get(record, "layers"), i, layer) {
		if (take_layer(drafted, json_string_value(layer), err) < 0)
			return NULL;
		size += files_size(FORMAT(IMAGES_LAYERS "/%s", json_string_value(layer)));
	}
	if (json_object_update_new(record, json_pack("{ss sI ss}", "name", name, "size_bytes",
						     (json_int_t)size, "stored_at",
						     time_format_now().text)) < 0) {
		error_no_memory(err);
		return NULL;
	}
	return write_record(draft, name, record, err) < 0 ? NULL : json_incref(record);
}

int store_forget(const char *name, struct error *err)
{
	if (keep_unnamed(RECORD_OF(name)) == 0 && unlink(RECORD_OF(name)) == 0)
		return 0;
	return errno == ENOENT
		       ? error_set(err, ERR_NOT_FOUND,
				   "there is no image %s; give a name that `cordon image ls` shows",
				   image_familiar(name))
		       : error_sys(err, "remove %s", image_familiar(name));
}

/* A directory that cannot be read must not pass for an empty one. */
static int on_unreadable(const char *path UNUSED, int errnum)
{
	return errnum != ENOENT && errnum != ENOTDIR;
}

static int find(const char *pattern, glob_t *found, struct error *err)
{
	int result = glob(pattern, found->gl_pathc ? GLOB_APPEND : 0, on_unreadable, found);

	return result == 0 || result == GLOB_NOMATCH ? 0 : error_sys(err, "list %s", pattern);
}

/* Returns the record, locked; or -1 if a sandbox has it. */
static int lock_unused(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -1 : fd_take(&fd);
}

/* A stopped sandbox needs the layers below its own root. */
#define KEPT_RECORDS "../" WORKSPACES_DIR "/*/" WORKSPACE_ROOT_RECORD

#define SNAPSHOTS_RECORDS "../" SNAPSHOTS_DIR "/*/" WORKSPACE_ROOT_RECORD

json_t *store_list(struct error *err)
{
	AUTO_GLOB glob_t named = { 0 };
	AUTO_JSON json_t *records = json_array();

	if (find(IMAGES_NAMES "/*", &named, err) < 0)
		return NULL;
	for (size_t i = 0; i < named.gl_pathc; i++) {
		AUTO_FD int unused = lock_unused(named.gl_pathv[i]);
		json_t *record = read_record(named.gl_pathv[i], err);

		if (!record || json_array_append_new(records, record) < 0 ||
		    json_object_set_new(record, "in_use", json_boolean(unused < 0)) < 0)
			return NULL;
	}
	return json_incref(records);
}

/*
 * In this order, since a launcher copies its record to a kept workspace while it has it locked, and
 * a record leaves its name only for the unnamed.
 */
static int find_needed(json_t *needed, struct error *err)
{
	AUTO_GLOB glob_t unnamed = { 0 };
	AUTO_GLOB glob_t records = { 0 };

	if (find(IMAGES_UNNAMED "/*", &unnamed, err) < 0)
		return -1;
	for (size_t i = 0; i < unnamed.gl_pathc; i++) {
		AUTO_FD int unused = lock_unused(unnamed.gl_pathv[i]);

		if (unused >= 0)
			unlink(unnamed.gl_pathv[i]);
	}
	if (find(IMAGES_NAMES "/*", &records, err) < 0 ||
	    find(IMAGES_UNNAMED "/*", &records, err) < 0 || find(KEPT_RECORDS, &records, err) < 0 ||
	    find(SNAPSHOTS_RECORDS, &records, err) < 0)
		return -1;
	for (size_t i = 0, j; i < records.gl_pathc; i++) {
		AUTO_JSON json_t *record = read_record(records.gl_pathv[i], err);
		json_t *layer;

		if (!record && access(records.gl_pathv[i], F_OK) == 0)
			return -1;
		json_array_foreach(json_object_get(record, "layers"), j, layer)
			if (json_object_set_new(needed, json_string_value(layer), json_true()) < 0)
				return error_no_memory(err);
	}
	return 0;
}

int store_collect(bool waits, uint64_t *freed, struct error *err)
{
	AUTO_JSON json_t *needed = json_object();
	AUTO_GLOB glob_t layers = { 0 };
	AUTO_GLOB glob_t drafts = { 0 };
	int locked = lock(0, 0, waits, err);

	if (locked <= 0)
		return locked;
	if (find_needed(needed, err) < 0 || find(IMAGES_LAYERS "/*", &layers, err) < 0)
		return -1;
	/* Out of its name first, so that no kill leaves half a layer there. */
	for (size_t i = 0; i < layers.gl_pathc; i++) {
		const char *digest = strchr(layers.gl_pathv[i], '/') + 1,
			   *aside = FORMAT(DRAFTS "/%s", digest);

		if (json_object_get(needed, digest))
			continue;
		if (files_remove(aside, err) < 0 || (rename(layers.gl_pathv[i], aside) < 0 &&
						     error_sys(err, "remove the layer %s", digest)))
			return -1;
	}
	if (find(DRAFTS "/*", &drafts, err) < 0)
		return -1;
	for (size_t i = 0; i < drafts.gl_pathc; i++) {
		*freed += files_size(drafts.gl_pathv[i]);
		if (files_remove(drafts.gl_pathv[i], err) < 0)
			return -1;
	}
	return 0;
}
