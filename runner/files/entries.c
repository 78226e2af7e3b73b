#include "runner/files/entries.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/arena.h"
#include "common/base/io.h"
#include "common/wire/entries.h"
#include "runner/files/file.h"
#include "runner/jobs/account.h"

struct entry {
	char *path, *target, *resolved, *metadata;
	mode_t target_mode;
	struct stat status;
	uint64_t level;
	bool is_unreadable;
};

struct listing {
	struct arena arena;
	struct entry *entries;
	size_t count, bytes;
	bool is_cut;
};

static char *read_metadata(const char *path, struct arena *arena)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	AUTO_BUFFER struct buffer lines = { 0 };
	ssize_t size = llistxattr(path, names, sizeof(names));

	for (const char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1) {
		const char *own = after_prefix(name, METADATA_PREFIX);
		ssize_t length = own ? lgetxattr(path, name, value, sizeof(value)) : -1;

		if (length >= 0 && buffer_size(&lines) < sizeof(value) &&
		    !memchr(value, '\n', (size_t)length) &&
		    buffer_printf(&lines, "%s=%.*s\n", own, (int)length, value) < 0)
			return NULL;
	}
	return arena_text(arena, (const char *)buffer_bytes(&lines), buffer_size(&lines));
}

static int describe(struct entry *entry, int dir, const char *name, struct arena *arena)
{
	char target[PATH_MAX] = "", resolved[PATH_MAX] = "";
	struct stat reached;

	if (!entry->path || fstatat(dir, name, &entry->status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISLNK(entry->status.st_mode) &&
	     readlinkat(dir, name, target, sizeof(target) - 1) < 0))
		return -1;
	if (*target && realpath(entry->path, resolved) && stat(resolved, &reached) == 0)
		entry->target_mode = reached.st_mode;
	entry->target = arena_printf(arena, "%s", target);
	entry->resolved = arena_printf(arena, "%s", entry->target_mode ? resolved : "");
	entry->metadata = read_metadata(entry->path, arena);
	return entry->target && entry->resolved && entry->metadata ? 0 : -1;
}

static void print(const struct entry *entry)
{
	char owner[NAME_MAX_LENGTH + 1], group[NAME_MAX_LENGTH + 1];
	const char *const texts[] = { entry->path, entry->target, entry->resolved,
				      owner,       group,         entry->metadata };

	account_name(entry->status.st_uid, false, owner);
	account_name(entry->status.st_gid, true, group);
	printf(ENTRY_FORMAT "%c", (uint64_t)entry->status.st_mode, (uint64_t)entry->status.st_size,
	       (uint64_t)MAX(entry->status.st_mtime, 0), entry->is_unreadable, entry->target_mode,
	       '\0');
	for (size_t i = 0; i < COUNT(texts); i++)
		fwrite(texts[i], strlen(texts[i]) + 1, 1, stdout);
}

void entries_print(const char *path)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct entry entry = { unconst(path) };

	if (describe(&entry, AT_FDCWD, path, &arena) == 0)
		print(&entry);
	else
		fwrite((char[ENTRY_FIELDS]){ "" }, ENTRY_FIELDS, 1, stdout);
}

static int finish(struct error *err)
{
	return fflush(stdout) == 0 ? 0 : error_sys(err, "write the answer");
}

int entries_stat(const char *path, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	char whole[PATH_MAX];
	struct entry entry = { whole };

	if (file_locate(path, whole) < 0 || describe(&entry, AT_FDCWD, whole, &arena) < 0)
		return file_error(err, path);
	print(&entry);
	return finish(err);
}

static int by_path(const void *one, const void *other)
{
	return strcmp(((const struct entry *)one)->path, ((const struct entry *)other)->path);
}

/* A huge directory is never read whole, so what is listed of it is in no order of its own. */
static int add_directory(struct listing *listing, const struct entry *parent)
{
	DIR *names = opendir(parent->path);
	int result = names ? 0 : -1;

	for (const struct dirent *found; names && (errno = 0, found = readdir(names));) {
		if (!file_is_not_dots(found))
			continue;
		if ((listing->is_cut =
			     listing->count == ENTRIES_MAX || listing->bytes > ENTRIES_BYTES_MAX))
			break;

		struct entry *entry = &listing->entries[listing->count];

		*entry = (struct entry){ arena_printf(&listing->arena, "%s/%s",
						      streq(parent->path, "/") ? "" : parent->path,
						      found->d_name),
					 .level = parent->level + 1 };
		if (describe(entry, dirfd(names), found->d_name, &listing->arena) == 0) {
			listing->count++;
			listing->bytes += strlen(entry->path) + strlen(entry->target) +
					  strlen(entry->resolved) + strlen(entry->metadata);
		} else if (errno != ENOENT) {
			break;
		}
	}

	int failure = errno;

	if (names)
		closedir(names);
	return (errno = failure) ? -1 : result;
}

int entries_list(const char *path, uint64_t depth, struct error *err)
{
	/* It lasts until this child exits. */
	struct listing listing = { 0 };
	char top[PATH_MAX];

	if (!(listing.entries = arena_alloc(&listing.arena, ENTRIES_MAX, sizeof(struct entry))))
		return error_no_memory(err);
	if (!realpath(path, top))
		return file_error(err, path);
	if (add_directory(&listing, &(struct entry){ top }) < 0)
		return errno == ENOTDIR ? error_set(err, ERR_CONFLICT,
						    "path: %.700s is not a directory", path)
					: file_error(err, path);
	for (struct entry *each = listing.entries;
	     each < listing.entries + listing.count && !listing.is_cut; each++)
		if (S_ISDIR(each->status.st_mode) && each->level < depth)
			each->is_unreadable = add_directory(&listing, each) < 0;
	if (listing.arena.has_failed)
		return error_no_memory(err);
	qsort(listing.entries, listing.count, sizeof(struct entry), by_path);
	for (size_t i = 0; i < listing.count; i++)
		print(&listing.entries[i]);
	if (listing.is_cut)
		fwrite(ENTRIES_CUT, sizeof(ENTRIES_CUT), 1, stdout);
	return finish(err);
}
