#include "runner/files/watch.h"

#include <fts.h>
#include <stdio.h>
#include <sys/inotify.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/wire/entries.h"
#include "runner/files/entries.h"
#include "runner/files/file.h"

#define FOLDERS_MAX 16384
#define CHANGES (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE)

static struct {
	int fd;
	const char *top;
	bool is_recursive;
	uint32_t draft_cookie; /* of the latest draft that has been given its file's name */
	bool draft_is_new;
	struct folder {
		int watch;
		char *path;
	} folders[FOLDERS_MAX]; /* the first is the top */
	size_t count;
} it;

static void report(const char *kind, const char *path)
{
	const char *name = path + MIN(strlen(it.top), strlen(path));

	printf("%s%c%s%c", kind, '\0', name + (*name == '/'), '\0');
	entries_print(path);
}

/* The one past the last, if there is none. */
static struct folder *find(int watch)
{
	struct folder *folder = it.folders;

	while (folder < it.folders + it.count && folder->watch != watch)
		folder++;
	return folder;
}

static int add_folder(const char *path, struct error *err)
{
	int watch = inotify_add_watch(it.fd, path,
				      CHANGES | IN_ONLYDIR | IN_EXCL_UNLINK | IN_DONT_FOLLOW);
	struct folder *folder = find(watch);

	if (watch < 0)
		return it.count && errno != ENOSPC && errno != ENOMEM
			       ? 0
			       : error_sys(err, "watch %.700s", path);
	if (folder == it.folders + FOLDERS_MAX)
		return error_set(err, ERR_TOO_LARGE, "a watch can have %d folders", FOLDERS_MAX);
	if (folder == it.folders + it.count)
		it.count++;
	else
		free(folder->path);
	*folder = (struct folder){ watch, strdup(path) };
	return folder->path ? 0 : error_no_memory(err);
}

/* A new folder may have been filled before it was watched. */
static int add_tree(const char *path, bool is_new, struct error *err)
{
	FTS *tree = fts_open((char *[]){ unconst(path), NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	int result = tree ? 0 : file_error(err, path);

	for (const FTSENT *entry; result == 0 && (entry = fts_read(tree));) {
		if (entry->fts_info == FTS_D)
			result = add_folder(entry->fts_path, err);
		if (is_new && entry->fts_level && entry->fts_info != FTS_DP &&
		    !after_prefix(entry->fts_name, DRAFT_PREFIX))
			report("create", entry->fts_path);
	}
	if (tree)
		fts_close(tree);
	return result;
}

/* One that has been moved within the tree is then added again. */
static void drop_tree(const char *path)
{
	for (size_t i = 1; i < it.count; i++)
		if (path_is_within(it.folders[i].path, path))
			inotify_rm_watch(it.fd, it.folders[i].watch);
}

static int take_change(const struct inotify_event *event, const char *path, struct error *err)
{
	uint32_t mask = event->mask;

	/* The kernel's name for a draft that has none. */
	if (*event->name == '#' && (mask & (IN_MODIFY | IN_ATTRIB)) && access(path, F_OK) < 0)
		return 0;
	if (after_prefix(event->name, DRAFT_PREFIX)) {
		it.draft_cookie = event->cookie ?: it.draft_cookie;
		it.draft_is_new =
			event->cookie ? !!strstr(event->name, DRAFT_OF_NEW) : it.draft_is_new;
	} else if ((mask & IN_MOVED_TO) && event->cookie == it.draft_cookie) {
		if (it.draft_is_new)
			report("create", path);
		report("write", path);
	} else {
		report(mask & (IN_CREATE | IN_MOVED_TO) ? "create"
		       : mask & IN_MODIFY               ? "write"
		       : mask & IN_DELETE               ? "remove"
		       : mask & IN_MOVED_FROM           ? "rename"
							: "chmod",
		       path);
	}
	if (!it.is_recursive || !(mask & IN_ISDIR))
		return 0;
	if (mask & IN_MOVED_FROM)
		drop_tree(path);
	return mask & (IN_CREATE | IN_MOVED_TO) ? add_tree(path, mask & IN_CREATE, err) : 0;
}

/* Returns 1 if the top has gone. */
static int take(const struct inotify_event *event, struct error *err)
{
	struct folder *folder = find(event->wd);
	char path[PATH_MAX];

	if (event->mask & IN_Q_OVERFLOW)
		return error_set(err, ERR_TOO_LARGE, "changes came faster than they were read");
	if (folder == it.folders + it.count)
		return 0;
	if ((event->mask & IN_IGNORED) && folder == it.folders) {
		report("remove", it.top);
		return 1;
	}
	if (event->mask & IN_IGNORED) {
		free(folder->path);
		*folder = it.folders[--it.count];
		return 0;
	}
	if (!event->len)
		return 0;
	return path_format(path, "%s/%s", streq(folder->path, "/") ? "" : folder->path,
			   event->name) < 0
		       ? file_error(err, folder->path)
		       : take_change(event, path, err);
}

int watch_run(const char *path, bool is_recursive, struct error *err)
{
	static char top[PATH_MAX], events[64 * KIB] __attribute__((aligned(8)));
	int result = 0;

	it.is_recursive = is_recursive;
	if (file_expand_home(path, events) < 0 || !(it.top = realpath(events, top)))
		return file_error(err, path);
	if ((it.fd = inotify_init1(IN_CLOEXEC)) < 0)
		return error_sys(err, "watch %.700s", top);
	if (add_folder(top, err) < 0 || (is_recursive && add_tree(top, false, err) < 0))
		return -1;
	report(WATCH_READY, top);
	while (fflush(stdout) == 0 && result == 0) {
		ssize_t size = read(it.fd, events, sizeof(events));

		if (size < 0)
			return error_sys(err, "watch %.700s", top);
		for (const char *at = events; result == 0 && at < events + size;) {
			const struct inotify_event *event = (const void *)at;

			result = take(event, err);
			at += sizeof(*event) + event->len;
		}
	}
	return MIN(result, 0);
}
