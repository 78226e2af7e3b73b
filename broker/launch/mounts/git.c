#include "broker/launch/mounts/git.h"

#include <dirent.h>
#include <libgen.h>
#include <stdio.h>

#include "broker/launch/launcher.h"
#include "broker/launch/mounts/placeholder.h"
#include "broker/launch/mounts/sources.h"

/* Enough for a folder of projects, and few enough that no start has to walk a large tree. */
#define SEARCH_DEPTH 2
/* A submodule's name is a path. */
#define MODULE_DEPTH 8
/* Of includes and submodules within each other. */
#define NESTING_MAX 16
#define TEXT_MAX MIB

#define AS_DIRECTORY NULL

struct scan {
	const struct launch *launch;
	unsigned nesting;
	struct error *err;
};

static bool is_in_writable_mount(const struct scan *scan, const char *host)
{
	for (size_t i = 0; i < scan->launch->mount_hosts.count; i++) {
		const char *top = scan->launch->mount_hosts.items[i];

		if (launch_mount_is_writable(scan->launch, i) && !streq(host, top) &&
		    path_is_within(host, top))
			return true;
	}
	return false;
}

/* By being mounted for its own sake, though another mount has it already. */
static bool is_opened(const struct scan *scan, const char *host)
{
	for (size_t i = 0; i < scan->launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(scan->launch, i) &&
		    streq(host, scan->launch->mount_hosts.items[i]))
			return is_in_writable_mount(scan, host);
	return false;
}

/* Its type, or 0 if there is none. */
static mode_t type_of(const char *directory, const char *name, char path[static PATH_MAX])
{
	struct stat status;

	return path_format(path, "%s/%s", directory, name) < 0 || lstat(path, &status) < 0
		       ? 0
		       : status.st_mode & S_IFMT;
}

/* NULL unless it is a regular file. No device is ever opened. */
static char *read_text(const char *path, struct buffer *text)
{
	AUTO_FD int found = source_open(AT_FDCWD, path, O_PATH);
	char self[32];
	struct stat status;

	if (found < 0 || fstat(found, &status) < 0 || !S_ISREG(status.st_mode))
		return NULL;
	snprintf(self, sizeof(self), "/proc/self/fd/%d", found);

	AUTO_FD int fd = open(self, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 || read_all(fd, text, TEXT_MAX) < 0 || buffer_append(text, "", 1) < 0
		       ? NULL
		       : unconst(buffer_bytes(text));
}

/* Up to its first part that does not exist, since whoever makes that decides the rest. */
static bool resolve(const char *base, const char *name, char real[static PATH_MAX])
{
	char path[PATH_MAX], found[PATH_MAX], *missing = NULL;

	if (strchr("~%", *name) || path_format(path, "%s/%s", *name == '/' ? "" : base, name) < 0)
		return false;
	while (!realpath(path, found)) {
		if ((errno != ENOENT && errno != ENOTDIR) || !(missing = strrchr(path, '/')))
			return false;
		*missing++ = '\0';
	}
	return path_format(real, "%s%s%s", found, missing ? "/" : "", missing ?: "") == 0;
}

/* For a file whose one line is a path, after `prefix`. */
static bool follow_pointer(const char *directory, const char *name, const char *prefix,
			   char real[static PATH_MAX])
{
	AUTO_BUFFER struct buffer buffer = { 0 };
	char path[PATH_MAX];
	char *text = type_of(directory, name, path) ? read_text(path, &buffer) : NULL;

	if (!text || !after_prefix(text, prefix))
		return false;
	text[strcspn(text, "\r\n")] = '\0';
	return resolve(directory, text + strlen(prefix), real);
}

static int pin_parents(const struct scan *scan, const char *host)
{
	char copy[PATH_MAX];

	path_format(copy, "%s", host);

	const char *parent = dirname(copy);

	if (!is_in_writable_mount(scan, parent))
		return 0;
	return pin_parents(scan, parent) < 0 ? -1 : sources_add(COVER_PIN, parent, scan->err);
}

/* If we cannot write there, no job can, unless it may change the directory's mode. */
static bool is_closed_to_jobs(const struct scan *scan, const char *host)
{
	char copy[PATH_MAX];
	struct stat parent;

	path_format(copy, "%s", host);
	return errno == EROFS || (errno == EACCES && stat(dirname(copy), &parent) == 0 &&
				  parent.st_uid != scan->launch->uid);
}

/* `content` is that of its placeholder. */
static int protect(const struct scan *scan, const char *directory, const char *name,
		   const char *content)
{
	char host[PATH_MAX];
	mode_t type = type_of(directory, name, host);

	if (!is_in_writable_mount(scan, host) || source_find(COVER_READ_ONLY, host))
		return 0;
	if (S_ISLNK(type))
		return error_set(
			scan->err, ERR_UNAVAILABLE,
			"%.300s is a symbolic link, which a job could point at a program for "
			"git to run; replace it, or mount %.300s read-only, or writable by "
			"its own name if you trust the job",
			host, directory);
	if (placeholder_hold(host, content) < 0)
		return !type && is_closed_to_jobs(scan, host)
			       ? 0
			       : error_sys(scan->err, "guard %.700s", host);
	return pin_parents(scan, host) < 0 ? -1 : sources_add(COVER_READ_ONLY, host, scan->err);
}

static int protect_real(const struct scan *scan, const char *real, const char *content)
{
	char copy[PATH_MAX];

	path_format(copy, "%s", real);
	*strrchr(copy, '/') = '\0';
	return protect(scan, copy, strrchr(real, '/') + 1, content);
}

typedef int visitor(struct scan *scan, const char *path, int depth);

static int visit_entries(struct scan *scan, const char *directory, unsigned type, visitor *visit,
			 int depth)
{
	int fd = source_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY), result = 0;
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	char path[PATH_MAX];

	if (!listing)
		return fd < 0 ? 0 : error_no_memory(scan->err);
	for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
		if ((entry->d_type == type || entry->d_type == DT_UNKNOWN) &&
		    !streq(entry->d_name, ".") && !streq(entry->d_name, "..") &&
		    type_of(directory, entry->d_name, path) == DTTOIF(type))
			result = visit(scan, path, depth);
	closedir(listing);
	return result;
}

static int protect_target(struct scan *scan, const char *link, int depth UNUSED)
{
	char real[PATH_MAX];

	return realpath(link, real) ? protect_real(scan, real, "") : 0;
}

/* A hook is often a link to a script among the project's files. */
static int protect_hooks(struct scan *scan, const char *directory)
{
	return protect_real(scan, directory, AS_DIRECTORY) < 0
		       ? -1
		       : visit_entries(scan, directory, DT_LNK, protect_target, 0);
}

/* The value in a line of configuration, if it has this key. Changes the line. */
static const char *value_of(char *line, const char *key)
{
	line += strspn(line, " \t");
	if (*line == '[' && strchr(line, ']'))
		return value_of(strchr(line, ']') + 1, key);
	if (strncasecmp(line, key, strlen(key)) != 0)
		return NULL;
	line += strlen(key);
	line += strspn(line, " \t");
	if (*line++ != '=')
		return NULL;
	line += strspn(line, " \t");

	bool is_quoted = *line == '"';
	size_t length = strcspn(line += is_quoted, is_quoted ? "\"" : "#;\r");

	while (!is_quoted && length && strchr(" \t", line[length - 1]))
		length--;
	line[length] = '\0';
	return line;
}

static int cover_worktree(struct scan *scan, const char *top);

/* Covers what the file names. `top` is where git runs hooks. */
static int follow_config(struct scan *scan, const char *directory, const char *name,
			 const char *top)
{
	AUTO_BUFFER struct buffer buffer = { 0 };
	char path[PATH_MAX], real[PATH_MAX];
	char *left = type_of(directory, name, path) ? read_text(path, &buffer) : NULL;
	const char *value;
	int result = 0;

	if (scan->nesting++ == NESTING_MAX)
		result = error_set(scan->err, ERR_UNAVAILABLE,
				   "%.700s: git's includes or submodules go too deep to guard",
				   path);
	for (char *line; result == 0 && (line = strsep(&left, "\n"));) {
		if ((value = value_of(line, "hookspath")) && resolve(top, value, real)) {
			result = protect_hooks(scan, real);
		} else if ((value = value_of(line, "fsmonitor")) && strchr(value, '/') &&
			   resolve(top, value, real)) {
			result = protect_real(scan, real, "");
		} else if ((value = value_of(line, "worktree")) &&
			   resolve(directory, value, real) &&
			   S_ISREG(type_of(real, ".git", path))) {
			result = cover_worktree(scan, real);
		} else if ((value = value_of(line, "path")) && resolve(directory, value, real) &&
			   is_in_writable_mount(scan, real) &&
			   !source_find(COVER_READ_ONLY, real) &&
			   (result = protect_real(scan, real, "")) == 0) {
			char *slash = strrchr(real, '/');

			*slash = '\0';
			result = follow_config(scan, real, slash + 1, top);
		}
	}
	scan->nesting--;
	return result;
}

static bool is_git_directory(const char *directory)
{
	char path[PATH_MAX];

	return type_of(directory, "HEAD", path) &&
	       ((type_of(directory, "objects", path) && type_of(directory, "refs", path)) ||
		type_of(directory, "commondir", path));
}

static visitor search;

/*
 * A linked worktree's has no hooks or configuration of its own, and `commondir` says whose it uses.
 */
static int cover_git_directory(struct scan *scan, const char *directory)
{
	char path[PATH_MAX];
	bool is_linked = type_of(directory, "commondir", path) && !is_placeholder(path);

	if (!is_in_writable_mount(scan, path) || is_opened(scan, directory) ||
	    source_find(COVER_READ_ONLY, path))
		return 0;
	if (protect(scan, directory, "commondir", ".\n") < 0 ||
	    protect(scan, directory, "config.worktree", "") < 0)
		return -1;
	if (is_linked)
		return 0;
	if (protect(scan, directory, "config", "") < 0 ||
	    protect(scan, directory, "hooks", AS_DIRECTORY) < 0 ||
	    (type_of(directory, "hooks", path) && protect_hooks(scan, path) < 0) ||
	    (type_of(directory, "worktrees", path) && search(scan, path, 1) < 0))
		return -1;
	return type_of(directory, "modules", path) ? search(scan, path, MODULE_DEPTH) : 0;
}

static int cover_repository(struct scan *scan, const char *directory, const char *top)
{
	char common[PATH_MAX];

	if (is_opened(scan, directory))
		return 0;
	if (!follow_pointer(directory, "commondir", "", common))
		path_format(common, "%s", directory);
	if (cover_git_directory(scan, directory) < 0 || cover_git_directory(scan, common) < 0 ||
	    follow_config(scan, common, "config", top) < 0)
		return -1;
	return follow_config(scan, directory, "config.worktree", top);
}

static int cover_worktree(struct scan *scan, const char *top)
{
	char path[PATH_MAX], directory[PATH_MAX];
	mode_t type = type_of(top, ".git", path);

	if (!type || !is_in_writable_mount(scan, path) || source_find(COVER_READ_ONLY, path))
		return 0;
	if (S_ISDIR(type))
		return cover_repository(scan, path, top);
	if (protect(scan, top, ".git", "") < 0)
		return -1;
	return follow_pointer(top, ".git", "gitdir: ", directory) && is_git_directory(directory)
		       ? cover_repository(scan, directory, top)
		       : 0;
}

static int search(struct scan *scan, const char *directory, int depth)
{
	const char *name = strrchr(directory, '/');

	/* The one is found from above, and the other is large. */
	if (is_in_writable_mount(scan, directory) &&
	    (streq(name, "/.git") || streq(name, "/objects")))
		return 0;
	if (cover_worktree(scan, directory) < 0 ||
	    (is_git_directory(directory) && cover_repository(scan, directory, directory) < 0))
		return -1;
	return depth ? visit_entries(scan, directory, DT_DIR, search, depth - 1) : 0;
}

int git_cover(const struct launch *launch, struct error *err)
{
	struct scan scan = { .launch = launch, .err = err };

	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(launch, i) &&
		    search(&scan, launch->mount_hosts.items[i], SEARCH_DEPTH) < 0)
			return -1;
	return 0;
}
