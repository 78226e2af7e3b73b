#include "broker/launch/mounts/git.h"

#include <ctype.h>
#include <dirent.h>
#include <elf.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>

#include "broker/launch/launcher.h"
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
#define BLANKS " \t\r"

struct scan {
	const struct guard *guard;
	unsigned nesting;
	size_t read_size;
	char home[PATH_MAX]; /* of the mount's owner; or empty */
};

struct git_setting {
	const char *key; /* in lower case */
	char *value;     /* without its quotes or comment */
};

static char *unquote(char *value)
{
	char *to = value, *end = value;
	bool is_quoted = false;

	for (const char *from = value + strspn(value, BLANKS);
	     *from && (is_quoted || !strchr("#;", *from)); from++) {
		if (*from == '"') {
			is_quoted = !is_quoted;
			continue;
		}
		from += *from == '\\' && from[1];
		*to++ = *from;
		if (is_quoted || !strchr(BLANKS, *from))
			end = to;
	}
	*end = '\0';
	return value;
}

/*
 * Changes the text, and moves it on. False at its end. Sections are ignored, which can only guard
 * more.
 */
static bool next_setting(char **text, struct git_setting *setting)
{
	for (char *key; (key = strsep(text, "\n"));) {
		while (*(key += strspn(key, BLANKS)) == '[' && strchr(key, ']'))
			key = strchr(key, ']') + 1;

		char *end = key;

		for (; isalnum((unsigned char)*end) || *end == '-'; end++)
			*end = (char)tolower((unsigned char)*end);

		char *equals = end + strspn(end, BLANKS);

		if (*equals != '=')
			continue;
		*end = '\0';
		*setting = (struct git_setting){ key, unquote(equals + 1) };
		return true;
	}
	return false;
}

/*
 * Whether git has a shell run its value. Aliases are left out: they run only when asked for, and
 * name files that they merely edit.
 */
static bool is_command(struct git_setting setting)
{
	static const char *keys[] = { "askpass",    "clean",    "cmd",    "command",
				      "difffilter", "driver",   "editor", "external",
				      "fsmonitor",  "gitproxy", "helper", "pager",
				      "process",    "program",  "smudge", "sshcommand",
				      "textconv" };

	return strings_contain((struct strings){ keys, COUNT(keys) }, setting.key);
}

/* Whether the profile opens it to jobs, by a writable mount of its own within another. */
static bool is_mounted_by_name(const struct scan *scan, const char *host)
{
	for (size_t i = 0; i < scan->guard->launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(scan->guard->launch, i) &&
		    streq(host, scan->guard->launch->mount_hosts.items[i]))
			return is_in_writable_mount(scan->guard, host);
	return false;
}

/*
 * `text` stays empty unless it is a regular file that we may read. No device is ever opened. Fails
 * if git would read more of it than we can.
 */
static int read_text(const struct scan *scan, const char *path, struct buffer *text)
{
	AUTO_FD int found = source_open(AT_FDCWD, path, O_PATH);
	struct stat status;

	if (found < 0 || fstat(found, &status) < 0 || !S_ISREG(status.st_mode))
		return 0;

	AUTO_FD int fd = open(FORMAT("/proc/self/fd/%d", found), O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return 0;
	if (read_all(fd, text, TEXT_MAX) < 0 || buffer_append(text, "", 1) < 0)
		return error_sys(scan->guard->err,
				 "%.700s: git obeys it, and up to 1 MiB can be guarded", path);
	/* To git a NUL ends a value, but not the file. */
	for (char *at = unconst(buffer_bytes(text)), *end = at + buffer_size(text) - 1; at < end;
	     at++)
		*at = (char)(*at ?: '\n');
	return 0;
}

/* Up to its first part that does not exist, since whoever makes that decides the rest. */
static bool resolve(const char *base, const char *name, char real[static PATH_MAX])
{
	char path[PATH_MAX], found[PATH_MAX], *missing = NULL;

	if (!*name || path_format(path, "%s/%s", *name == '/' ? "" : base, name) < 0)
		return false;
	while (!realpath(*path ? path : "/", found)) {
		if ((errno != ENOENT && errno != ENOTDIR) || !(missing = strrchr(path, '/')))
			return false;
		*missing++ = '\0';
	}
	return path_format(real, "%s%s%s", found, missing && found[1] ? "/" : "", missing ?: "") ==
	       0;
}

/* For a file whose one line is a path, after `prefix`. 1 if it leads somewhere, and 0 if not. */
static int follow_pointer(const struct scan *scan, const char *directory, const char *name,
			  const char *prefix, char real[static PATH_MAX])
{
	AUTO_BUFFER struct buffer buffer = { 0 };
	char path[PATH_MAX];

	if (type_of(directory, name, path) && read_text(scan, path, &buffer) < 0)
		return -1;

	char *text = unconst(buffer_bytes(&buffer));

	if (!buffer_size(&buffer) || !after_prefix(text, prefix))
		return 0;
	text[strcspn(text, "\r\n")] = '\0';
	return resolve(directory, text + strlen(prefix), real);
}

typedef int entry_handler(struct scan *scan, const char *path, int depth);

static int for_each_entry(struct scan *scan, const char *directory, unsigned type,
			  entry_handler *handle, int depth)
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
			result = handle(scan, path, depth);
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
	/* husky's hooks, in `_`, only run the scripts of the same names above them. */
	if (streq(strrchr(directory, '/'), "/_") &&
	    protect_real(scan->guard, dirname(FORMAT("%s", directory)), AS_DIRECTORY) < 0)
		return -1;
	return protect_real(scan->guard, directory, AS_DIRECTORY) < 0
		       ? -1
		       : for_each_entry(scan, directory, DT_LNK, protect_target, 0);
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

	if (is_command(setting))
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
	int result = read_text(scan, file, &buffer);
	char *copy = FORMAT("%s", file), *left = unconst(buffer_bytes(&buffer));
	struct git_setting setting;

	/* A tool's `path` names its executable, at whose first byte git would fail. */
	if (buffer_size(&buffer) >= SELFMAG && memcmp(left, ELFMAG, SELFMAG) == 0)
		return 0;
	if (result < 0 || !buffer_size(&buffer))
		return result;
	scan->read_size += buffer_size(&buffer) + READ_COST_MIN;
	if (scan->nesting == NESTING_MAX || scan->read_size > READ_MAX)
		return error_set(scan->guard->err, ERR_UNAVAILABLE,
				 "%.700s: git's includes or submodules go too deep to guard", file);
	scan->nesting++;
	for (const char *directory = dirname(copy); result == 0 && next_setting(&left, &setting);)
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

static entry_handler search;

/*
 * A linked worktree's has no hooks or configuration of its own, and `commondir` says whose it uses.
 */
static int cover_git_directory(struct scan *scan, const char *directory)
{
	char path[PATH_MAX];
	bool is_linked = type_of(directory, "commondir", path) && !is_placeholder(path);

	if (!is_in_writable_mount(scan->guard, path) || is_mounted_by_name(scan, directory) ||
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

	if (is_mounted_by_name(scan, directory))
		return 0;

	int found = follow_pointer(scan, directory, "commondir", "", common);

	if (!found)
		path_format(common, "%s", directory);
	if (found < 0 || cover_git_directory(scan, directory) < 0 ||
	    cover_git_directory(scan, common) < 0 ||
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

	int found = follow_pointer(scan, top, ".git", "gitdir: ", directory);

	return found > 0 && is_git_directory(directory) ? cover_repository(scan, directory, top)
							: MIN(found, 0);
}

static int search(struct scan *scan, const char *directory, int depth)
{
	const char *name = strrchr(directory, '/');

	/* A .git is handled from its parent, and objects/ is large and holds no settings. */
	if (is_in_writable_mount(scan->guard, directory) &&
	    (streq(name, "/.git") || streq(name, "/objects")))
		return 0;
	if (cover_worktree(scan, directory) < 0 ||
	    (is_git_directory(directory) && cover_repository(scan, directory, directory) < 0))
		return -1;
	return depth ? for_each_entry(scan, directory, DT_DIR, search, depth - 1) : 0;
}

/* A launcher is static and cannot use NSS, so it reads /etc/passwd itself. */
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
	char *above = FORMAT("%s", mount), path[PATH_MAX];

	find_home(scan, mount);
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
