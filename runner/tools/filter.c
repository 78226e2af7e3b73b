#include "runner/tools/filter.h"

#include "runner/tools/glob.h"

struct reading {
	struct filter *filter;
	const char *cwd;
	bool has_too_many;
};

static void push(struct reading *reading, struct globs *globs, const char *glob)
{
	if (globs->count == GLOBS_MAX)
		reading->has_too_many = true;
	else if (glob && *glob)
		globs->items[globs->count++] = glob;
}

/* A slash at its start stands for the top, but a model may mean the root by it. */
static void add_glob(struct reading *reading, struct globs *globs, const char *text, size_t size)
{
	struct filter *filter = reading->filter;
	const char *glob = arena_text(&filter->arena, text, size) ?: "";

	if (*glob == '!' && globs == &filter->includes) {
		globs = &filter->excludes;
		glob++;
	}
	push(reading, globs, glob);
	if (path_is_within(glob, filter->top) && filter->top[1])
		push(reading, globs, glob + strlen(filter->top));
	else if (path_is_within(glob, reading->cwd) && reading->cwd[1])
		push(reading, globs, glob + strlen(reading->cwd));
}

/* How much of the line is its first glob, if it is a list such as "*.c, *.h" or "*.c *.h". */
static size_t first_of_list(const char *line, size_t size)
{
	bool has_star = false;
	size_t at = 0;

	for (int depth = 0; at < size; at++) {
		bool is_gap = line[at] == ' ' && has_star && strchr("*!", line[at + 1]);

		if (depth <= 0 && (line[at] == ',' || line[at] == '|' || is_gap))
			break;
		has_star |= line[at] == '*';
		depth +=
			(line[at] == '{' || line[at] == '[') - (line[at] == '}' || line[at] == ']');
		at += line[at] == '\\';
	}
	return MIN(at, size);
}

/* A line that looks like a list may also be one name. */
static void add_globs(struct reading *reading, struct globs *globs, const char *text)
{
	for (size_t size; *text && !reading->has_too_many; text += size + (text[size] == '\n')) {
		size = strcspn(text, "\n");
		add_glob(reading, globs, text, size);
		for (size_t at = 0; at < size && !reading->has_too_many; at++) {
			at += strspn(text + at, " ");

			size_t first = first_of_list(text + at, size - at);

			if (first < size)
				add_glob(reading, globs, text + at, first);
			at += first;
		}
	}
}

/* As if a shell had expanded it: what matches, and all that is below that. */
static void split_path(struct reading *reading, const char *path)
{
	struct filter *filter = reading->filter;
	char *top = filter->top, *slash;

	snprintf(top, PATH_MAX, "%s", path);
	while (access(top, F_OK) < 0 && errno == ENOENT && strpbrk(top, "*?{") &&
	       (slash = strrchr(top, '/')))
		slash[slash == top] = '\0';
	if (streq(top, path))
		return;

	const char *rest = path + (top[1] ? strlen(top) : 0);

	push(reading, &filter->within, rest);
	push(reading, &filter->within, arena_printf(&filter->arena, "%s/**", rest));
}

int filter_read(struct filter *filter, const struct tool_call *call, struct error *err)
{
	char cwd[PATH_MAX];
	struct reading reading = { filter, cwd };

	if (path_resolve("", call->cwd, cwd) < 0)
		strcpy(cwd, "/");
	split_path(&reading, call->path);
	if (path_is_within(filter->top, cwd) && !streq(filter->top, cwd))
		filter->from_cwd = filter->top + strlen(cwd) + (cwd[1] != '\0');
	add_globs(&reading, &filter->includes, call_text(call, "include"));
	add_globs(&reading, &filter->excludes, call_text(call, "exclude"));
	if (reading.has_too_many)
		return error_set(err, ERR_INVALID, "include or exclude has over %d globs",
				 GLOBS_MAX);
	return filter->arena.has_failed ? error_no_memory(err) : 0;
}

/* To ripgrep, a glob with a slash starts at the working directory, wherever the search does. */
static bool matches_from_cwd(const struct filter *filter, const char *glob, const char *path,
			     bool is_directory)
{
	char longer[PATH_MAX];

	return filter->from_cwd && strchr(glob, '/') &&
	       path_format(longer, "%s/%s", filter->from_cwd, path) == 0 &&
	       glob_matches(glob, longer, is_directory);
}

bool filter_excludes(const struct filter *filter, const char *path, bool is_directory)
{
	for (size_t i = 0; i < filter->excludes.count; i++) {
		const char *glob = filter->excludes.items[i];

		/* One for any depth is a habit, and not about the directory that was asked for. */
		if (glob_matches(glob, path, is_directory) ||
		    (*glob != '*' && matches_from_cwd(filter, glob, path, is_directory)))
			return true;
	}
	return false;
}

bool filter_includes(const struct filter *filter, const char *path, bool is_directory)
{
	bool is_within = !filter->within.count, is_included = !filter->includes.count;

	for (size_t i = 0; !is_within && i < filter->within.count; i++)
		is_within = glob_matches(filter->within.items[i], path, is_directory);
	for (size_t i = 0; !is_included && i < filter->includes.count; i++)
		is_included =
			glob_matches(filter->includes.items[i], path, is_directory) ||
			matches_from_cwd(filter, filter->includes.items[i], path, is_directory);
	return is_within && is_included;
}
