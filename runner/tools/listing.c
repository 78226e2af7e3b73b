#include "runner/tools/listing.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "runner/files/file.h"
#include "runner/tools/git.h"

#define SCAN_ENTRIES_MAX 1000
#define NAMED_MAX 20
#define ESCAPED_MAX (sizeof("\\xff") * PATH_MAX)

/* A colon ends the name in a match, a marker is words in brackets, and "---" ends the results. */
static bool could_mislead(const char *name)
{
	size_t length = strlen(name);

	return strchr(name, ':') || *name == '"' || (*name == '[' && strchr(name, ' ')) ||
	       (length >= 3 && streq(name + length - 3, "---"));
}

const char *name_shown(const char *name)
{
	static char quoted[2 * PATH_MAX + 1], shown[ESCAPED_MAX];
	char *end = quoted;

	text_escape(shown, sizeof(shown), name);
	if (streq(shown, name) && !could_mislead(name))
		return name;
	*end++ = '"';
	for (const char *at = name; *at; at++) {
		if (*at == '"' || *at == '\\')
			*end++ = '\\';
		*end++ = *at;
	}
	memcpy(end, "\"", 2);
	text_escape(shown, sizeof(shown), quoted);
	return shown;
}

void omissions_add(struct omissions *omissions, const char *name, const char *reason)
{
	if (omissions->count++ >= NAMED_MAX)
		return;
	buffer_printf(&omissions->names, "%s%s", omissions->count > 1 ? ", " : "",
		      name_shown(name));
	if (reason)
		buffer_printf(&omissions->names, " (%s)", reason);
}

/* One line in brackets, if there are any. */
static void omissions_print(const struct omissions *omissions, const char *heading)
{
	if (!omissions->count)
		return;
	printf("[%s: %.*s", heading, (int)buffer_size(&omissions->names),
	       buffer_bytes(&omissions->names));
	if (omissions->count > NAMED_MAX)
		printf(", and %zu more", omissions->count - NAMED_MAX);
	puts("]");
}

/* A walk lists these, but does not enter them. It says so of those that hold a project's files. */
static const char *histories[] = { ".git", ".svn", ".hg" };
static const char *generated[] = { "node_modules", "__pycache__", ".venv",  "venv",  "dist",
				   "build",        "target",      ".cache", ".idea", ".vscode" };

/* From errno. What has gone meanwhile is no omission, nor is a link that leads nowhere. */
static void note_unreadable(struct listing *listing)
{
	if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
		omissions_add(&listing->unreadable, *listing->path ? listing->path : ".",
			      strerror(errno));
}

static unsigned char type_of(struct listing *listing, int dir, const char *name)
{
	struct stat status;

	if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
		return (unsigned char)IFTODT(status.st_mode);
	note_unreadable(listing);
	return DT_UNKNOWN;
}

/* Puts a name after the first `length` bytes of the path. So a path's length bounds the depth. */
static bool step_to(struct listing *listing, size_t length, const char *name)
{
	size_t room = sizeof(listing->path) - length;

	if ((size_t)snprintf(listing->path + length, room, "%s%s", length ? "/" : "", name) < room)
		return true;
	errno = ENAMETOOLONG;
	note_unreadable(listing);
	return false;
}

static bool is_excluded(struct listing *listing, bool is_directory)
{
	bool is = filter_excludes(listing->filter, listing->path, is_directory);

	listing->filtered += is;
	return is;
}

static bool is_included(struct listing *listing, bool is_directory)
{
	bool is = filter_includes(listing->filter, listing->path, is_directory);

	listing->filtered += !is && !is_directory;
	return is;
}

static bool must_stop(struct listing *listing)
{
	listing->ran_out_of_time = now_ms() >= listing->give_up_ms;
	return listing->ran_out_of_time || (listing->scan_left && --listing->scan_left == 0);
}

/* Returns false to end the listing, as do the others. A link counts as what it points to. */
static bool report_entry(struct listing *listing, int dir, const char *name, unsigned char type)
{
	bool is_wanted = is_included(listing, type == DT_DIR);

	if (type == DT_LNK || (type == DT_UNKNOWN && is_wanted)) {
		struct stat status;

		if (fstatat(dir, name, &status, 0) < 0) {
			if (is_wanted)
				note_unreadable(listing);
			return true;
		}
		type = (unsigned char)IFTODT(status.st_mode);
		if (type == DT_DIR && !listing->scan_left)
			omissions_add(&listing->links, listing->path, NULL);
	}
	if (!is_wanted || (type == DT_DIR ? !listing->wants_directories
					  : type != DT_REG || !listing->wants_files))
		return true;
	listing->reported++;
	/* A scan ends at its first match. */
	return !listing->scan_left && listing->on_entry(listing, dir, name, type == DT_DIR);
}

static bool list(struct listing *listing, int dir, size_t depth, int depth_in_git);

static bool enter(struct listing *listing, int dir, const char *name, size_t depth)
{
	AUTO_FD int below = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (below >= 0)
		return list(listing, below, depth + 1,
			    faccessat(below, ".git", F_OK, 0) == 0 ? 0 : -1);
	note_unreadable(listing);
	return true;
}

/* Names a directory that is not entered, unless a short scan finds no match in it. */
static void skip_directory(struct listing *listing, int dir, const char *name, size_t depth)
{
	static struct listing scan; /* only one, since a scan skips nothing */

	scan = *listing;
	scan.scan_left = SCAN_ENTRIES_MAX;
	scan.unreadable = (struct omissions){ 0 };
	if (!enter(&scan, dir, name, depth) || scan.unreadable.count)
		omissions_add(&listing->not_entered, listing->path, NULL);
	buffer_done(&scan.unreadable.names);
}

static bool walk_entry(struct listing *listing, int dir, const struct dirent *entry, size_t depth)
{
	const char *name = entry->d_name;
	unsigned char type = entry->d_type ?: type_of(listing, dir, name);

	if (must_stop(listing))
		return false;
	if (type == DT_UNKNOWN || is_excluded(listing, type == DT_DIR))
		return true;
	if (!report_entry(listing, dir, name, type))
		return false;
	if (type != DT_DIR || depth == listing->max_depth ||
	    strings_contain((struct strings){ histories, COUNT(histories) }, name))
		return true;
	if (listing->scan_left || listing->enters_all ||
	    !strings_contain((struct strings){ generated, COUNT(generated) }, name))
		return enter(listing, dir, name, depth);
	skip_directory(listing, dir, name, depth);
	return true;
}

static bool walk(struct listing *listing, int dir, size_t depth)
{
	size_t length = strlen(listing->path);
	struct dirent **entries = NULL;
	int count = scandirat(dir, ".", &entries, file_is_not_dots, alphasort);
	bool goes_on = true;

	if (count < 0)
		note_unreadable(listing);
	for (int i = 0; i < count; i++) {
		if (goes_on && step_to(listing, length, entries[i]->d_name))
			goes_on = walk_entry(listing, dir, entries[i], depth);
		free(entries[i]);
	}
	free(entries);
	return goes_on;
}

/* For a whole path from git: whether a walk from `from` would have reached it, and how deep. */
static bool is_reached(struct listing *listing, char *from, size_t *depth)
{
	for (char *slash = from; (slash = strchr(slash, '/')); slash++) {
		*slash = '\0';

		bool is_cut_off = (*depth)++ == listing->max_depth || is_excluded(listing, true);

		*slash = '/';
		if (is_cut_off)
			return false;
	}
	return true;
}

static bool follow_git(struct listing *listing, int dir, size_t top_depth, struct git_files *files)
{
	size_t length = strlen(listing->path);
	bool is_directory;

	for (const char *name; (name = git_next(files, &is_directory));) {
		size_t depth = top_depth;

		if (must_stop(listing))
			return false;
		if (!step_to(listing, length, name) ||
		    !is_reached(listing, listing->path + length + (length > 0), &depth) ||
		    is_excluded(listing, is_directory))
			continue;
		if (is_directory ? depth != listing->max_depth && !enter(listing, dir, name, depth)
				 : !report_entry(listing, dir, name, DT_UNKNOWN))
			return false;
	}
	return true;
}

/* Git lists nothing in a directory that it ignores, where the caller has asked to look. */
static bool list(struct listing *listing, int dir, size_t depth, int depth_in_git)
{
	struct git_files files = { .depth = depth_in_git };
	bool has_list = depth_in_git >= 0 && !listing->wants_directories &&
			git_ask(&files, dir, listing->filter);
	bool goes_on =
		has_list ? follow_git(listing, dir, depth, &files) : walk(listing, dir, depth);

	listing->has_asked_git |= has_list && depth == 1;
	git_done(&files);
	return goes_on;
}

static void omissions_clear(struct omissions *omissions)
{
	omissions->count = 0;
	buffer_done(&omissions->names);
}

int listing_run(struct listing *listing)
{
	AUTO_FD int dir = open(listing->filter->top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return -1;
	omissions_clear(&listing->unreadable);
	omissions_clear(&listing->not_entered);
	omissions_clear(&listing->links);
	listing->reported = listing->filtered = 0;
	*listing->path = '\0';
	list(listing, dir, 1, git_depth(listing->filter->top));
	return 0;
}

/* Not for directories, which a picker asks for at each key that is typed. */
bool listing_widen(struct listing *listing)
{
	listing->enters_all = listing->not_entered.count && !listing->wants_directories &&
			      !listing->ran_out_of_time;
	return listing->enters_all;
}

static void find_ignored(struct listing *listing)
{
	const struct filter *filter = listing->filter;
	AUTO_FD int dir = open(filter->top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct git_files files = { .depth = git_depth(filter->top), .wants_ignored = true };
	bool has_list = dir >= 0 && git_ask(&files, dir, filter), is_directory;

	for (const char *name; has_list && (name = git_next(&files, &is_directory));)
		if (strlen(name) < PATH_MAX && !filter_excludes(filter, name, is_directory) &&
		    (is_directory || filter_includes(filter, name, false)))
			omissions_add(&listing->ignored, name, NULL);
	git_done(&files);
}

void listing_print_omissions(struct listing *listing, enum yield yield)
{
	if (yield == YIELD_NONE) {
		if (listing->has_asked_git && !listing->ran_out_of_time)
			find_ignored(listing);
		omissions_print(&listing->ignored,
				"git ignores these, which are searched only if given as the path");
		omissions_print(&listing->links,
				"links to directories are followed only if given as the path");
	}
	/* With too many results already, more directories to look in are no help. */
	if (yield != YIELD_FULL)
		omissions_print(&listing->not_entered, "not searched unless given as the path");
	omissions_print(&listing->unreadable, "results incomplete: could not read");
	if (listing->ran_out_of_time || listing->unreadable.count)
		puts("[results truncated: time budget or unreadable directory]");
}
