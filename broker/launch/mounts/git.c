#include "broker/launch/mounts/git.h"

#include <dirent.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>

#include "broker/launch/launcher.h"
#include "broker/launch/mounts/git_settings.h"
#include "broker/launch/mounts/placeholder.h"
#include "broker/launch/mounts/sources.h"

/* Enough for a folder of projects, and few enough that no start has to walk a large tree. */
#define SEARCH_DEPTH 2
/* A submodule's name is a path. */
#define MODULE_DEPTH 8
/* Of includes and submodules within each other. */
#define NESTING_MAX 16
#define TEXT_MAX MIB
/* Of all configuration, since a file can include another many times. */
#define READ_MAX (64 * MIB)
#define READ_COST_MIN (4 * KIB)

struct scan {
	const struct guard *guard;
	unsigned nesting;
	size_t read_size;
	char home[PATH_MAX]; /* of the mount's owner; or empty */
};

/* By being mounted for its own sake, though another mount has it already. */
static bool is_opened(const struct scan *scan, const char *host)
{
	for (size_t i = 0; i < scan->guard->launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(scan->guard->launch, i) &&
		    streq(host, scan->guard->launch->mount_hosts.items[i]))
			return is_in_writable_mount(scan->guard, host);
	return false;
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

	if (!*name || path_format(path, "%s/%s", *name == '/' ? "" : base, name) < 0)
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

typedef int visitor(struct scan *scan, const char *path, int depth);

static int visit_entries(struct scan *scan, const char *directory, unsigned type, visitor *visit,
			 int depth)
{
	int fd = source_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY), result = 0;
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	char path[PATH_MAX];

	if (!listing)
		return fd < 0 ? 0 : error_no_memory(scan->guard->err);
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

	return realpath(link, real) ? protect_real(scan->guard, real, "") : 0;
}

/* A hook is often a link to a script among the project's files. */
static int protect_hooks(struct scan *scan, const char *directory)
{
	char copy[PATH_MAX];

	path_format(copy, "%s", directory);
	/* husky's hooks, in `_`, only run the scripts of the same names above them. */
	if (streq(strrchr(copy, '/'), "/_") &&
	    protect_real(scan->guard, dirname(copy), AS_DIRECTORY) < 0)
		return -1;
	return protect_real(scan->guard, directory, AS_DIRECTORY) < 0
		       ? -1
		       : visit_entries(scan, directory, DT_LNK, protect_target, 0);
}

static bool resolve_value(const struct scan *scan, const char *base, const char *value,
			  char real[static PATH_MAX])
{
	const char *in_home = after_prefix(value, "~/");

	return in_home ? *scan->home && resolve(scan->home, in_home, real)
		       : resolve(base, value, real);
}

/* Any word of a command may be the script that it runs. */
static int protect_command(const struct scan *scan, const char *top, char *command)
{
	char real[PATH_MAX];
	struct stat status;

	for (const char *word; (word = strsep(&command, " \t\"'\\!;&|()"));)
		if (resolve_value(scan, top, word, real) && lstat(real, &status) == 0 &&
		    S_ISREG(status.st_mode) && protect_real(scan->guard, real, "") < 0)
			return -1;
	return 0;
}

static int cover_worktree(struct scan *scan, const char *top);
static int follow_config(struct scan *scan, const char *file, const char *top);

static int follow_setting(struct scan *scan, struct git_setting setting, const char *directory,
			  const char *top)
{
	char real[PATH_MAX], path[PATH_MAX];
	bool is_from_top = streq(setting.key, "hookspath");

	if (git_setting_is_command(setting))
		return protect_command(scan, top, setting.value);
	if (!(is_from_top || streq(setting.key, "worktree") || streq(setting.key, "path")) ||
	    !resolve_value(scan, is_from_top ? top : directory, setting.value, real))
		return 0;
	if (is_from_top)
		return protect_hooks(scan, real);
	if (streq(setting.key, "worktree"))
		return S_ISREG(type_of(real, ".git", path)) &&
				       is_in_writable_mount(scan->guard, path)
			       ? cover_worktree(scan, real)
			       : 0;
	return protect_real(scan->guard, real, "") < 0 ? -1 : follow_config(scan, real, top);
}

/* Covers what the file names. `top` is where git runs hooks. */
static int follow_config(struct scan *scan, const char *file, const char *top)
{
	AUTO_BUFFER struct buffer buffer = { 0 };
	char copy[PATH_MAX], *left = read_text(file, &buffer);
	struct git_setting setting;
	int result = 0;

	if (!left)
		return 0;
	scan->read_size += buffer_size(&buffer) + READ_COST_MIN;
	if (scan->nesting == NESTING_MAX || scan->read_size > READ_MAX)
		return error_set(scan->guard->err, ERR_UNAVAILABLE,
				 "%.700s: git's includes or submodules go too deep to guard", file);
	path_format(copy, "%s", file);
	scan->nesting++;
	for (const char *directory = dirname(copy);
	     result == 0 && git_setting_next(&left, &setting);)
		result = follow_setting(scan, setting, directory, top);
	scan->nesting--;
	return result;
}

/* The user's and the system's settings hold in every repository. */
static int follow_shared_config(struct scan *scan, const char *top)
{
	static const char *const files[] = { "/etc/gitconfig", "~/.gitconfig",
					     "~/.config/git/config" };
	char real[PATH_MAX];

	for (size_t i = 0; i < COUNT(files); i++)
		if (resolve_value(scan, "/", files[i], real) && follow_config(scan, real, top) < 0)
			return -1;
	return 0;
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

	if (!is_in_writable_mount(scan->guard, path) || is_opened(scan, directory) ||
	    source_find(COVER_READ_ONLY, path))
		return 0;
	/* libgit2 takes a path for relative only if it starts with "./" or "../". */
	if (protect(scan->guard, directory, "commondir", "./\n") < 0 ||
	    protect(scan->guard, directory, "config.worktree", "") < 0)
		return -1;
	if (is_linked)
		return 0;
	if (protect(scan->guard, directory, "config", "") < 0 ||
	    protect(scan->guard, directory, "hooks", AS_DIRECTORY) < 0 ||
	    (type_of(directory, "hooks", path) && protect_hooks(scan, path) < 0) ||
	    (type_of(directory, "worktrees", path) && search(scan, path, 1) < 0))
		return -1;
	return type_of(directory, "modules", path) ? search(scan, path, MODULE_DEPTH) : 0;
}

static int cover_repository(struct scan *scan, const char *directory, const char *top)
{
	char common[PATH_MAX], path[PATH_MAX];

	if (is_opened(scan, directory))
		return 0;
	if (!follow_pointer(directory, "commondir", "", common))
		path_format(common, "%s", directory);
	if (cover_git_directory(scan, directory) < 0 || cover_git_directory(scan, common) < 0 ||
	    (type_of(common, "config", path) && follow_config(scan, path, top) < 0) ||
	    (type_of(directory, "config.worktree", path) && follow_config(scan, path, top) < 0))
		return -1;
	return follow_shared_config(scan, top);
}

static int cover_worktree(struct scan *scan, const char *top)
{
	char path[PATH_MAX], directory[PATH_MAX];
	mode_t type = type_of(top, ".git", path);

	if (!type || source_find(COVER_READ_ONLY, path))
		return 0;
	if (S_ISDIR(type))
		return cover_repository(scan, path, top);
	if (protect(scan->guard, top, ".git", "") < 0)
		return -1;
	return follow_pointer(top, ".git", "gitdir: ", directory) && is_git_directory(directory)
		       ? cover_repository(scan, directory, top)
		       : 0;
}

static int search(struct scan *scan, const char *directory, int depth)
{
	const char *name = strrchr(directory, '/');

	/* The one is found from above, and the other is large. */
	if (is_in_writable_mount(scan->guard, directory) &&
	    (streq(name, "/.git") || streq(name, "/objects")))
		return 0;
	if (cover_worktree(scan, directory) < 0 ||
	    (is_git_directory(directory) && cover_repository(scan, directory, directory) < 0))
		return -1;
	return depth ? visit_entries(scan, directory, DT_DIR, search, depth - 1) : 0;
}

/* A launcher is static, so it has only the file. */
static void find_home(struct scan *scan, const char *mount)
{
	struct stat status;
	bool is_ours = lstat(mount, &status) < 0 || status.st_uid == geteuid();
	FILE *accounts = is_ours ? NULL : fopen("/etc/passwd", "re");

	path_format(scan->home, "%s", is_ours ? getenv("HOME") ?: "" : "");
	if (!accounts)
		return;
	for (const struct passwd *each; !*scan->home && (each = fgetpwent(accounts));)
		if (each->pw_uid == status.st_uid)
			path_format(scan->home, "%s", each->pw_dir);
	fclose(accounts);
}

static int cover_mount(struct scan *scan, const char *mount)
{
	char above[PATH_MAX], path[PATH_MAX];

	find_home(scan, mount);
	path_format(above, "%s", mount);
	/* The repository around it may keep its hooks there. */
	for (char *slash; !type_of(above, ".git", path) && (slash = strrchr(above, '/'));)
		*slash = '\0';
	if (*above && !streq(above, mount) && cover_worktree(scan, above) < 0)
		return -1;
	return search(scan, mount, SEARCH_DEPTH);
}

int git_cover(const struct guard *guard)
{
	const struct launch *launch = guard->launch;
	struct scan scan = { .guard = guard };

	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(launch, i) &&
		    cover_mount(&scan, launch->mount_hosts.items[i]) < 0)
			return -1;
	return 0;
}
