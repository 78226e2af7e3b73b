#include "runner/jobs/source.h"

#include <stdio.h>
#include <sys/stat.h>

#include "runner/files/file.h"
#include "runner/tools/content.h"
#include "runner/uplink.h"

#define PLACEHOLDER "{source:"

static bool has_text(struct slice source, const char *text)
{
	return memmem(source.bytes, source.size, text, strlen(text));
}

static bool starts_with(struct slice line, const char *text)
{
	return line.size >= strlen(text) && memcmp(line.bytes, text, strlen(text)) == 0;
}

static bool looks_like_module(struct slice source)
{
	for (size_t at = 0; at < source.size; at += line_at(source, at).size + 1) {
		struct slice line = line_at(source, at);

		if (starts_with(line, "import ") || starts_with(line, "export ") ||
		    (!starts_with(line, " ") && !starts_with(line, "\t") &&
		     has_text(line, "await ") && !has_text(line, "async")))
			return true;
	}
	return false;
}

/*
 * Node takes the kind of a .js file from a package.json that was not written for it, and before
 * 20.19 does not look at the syntax. Where the source shows both kinds or neither, Node decides.
 */
static const char *javascript_suffix(struct slice source)
{
	bool is_common = has_text(source, "require(") || has_text(source, "require.main") ||
			 has_text(source, "module.exports") || has_text(source, "__dirname") ||
			 has_text(source, "__filename");

	return is_common == looks_like_module(source) ? "js" : is_common ? "cjs" : "mjs";
}

static int write_source(char path[static PATH_MAX], const char *directory, const char *name,
			struct slice source)
{
	if (path_format(path, "%s/%s", directory, name) < 0)
		return -1;

	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	return fd < 0 ? -1 : write_all(fd, source.bytes, source.size);
}

static bool is_in_writable_mount(const char *path)
{
	for (size_t i = 0; i < uplink_setup.writable_mounts.count; i++)
		if (path_is_within(path, uplink_setup.writable_mounts.items[i]))
			return true;
	return false;
}

/*
 * A program looks for modules and data beside itself, so its directory gets a link to each entry of
 * the working one. It is then shut, since what was written there would be lost without a word.
 */
static int link_entries(const char *directory, const char *cwd)
{
	DIR *entries = opendir(cwd);
	int result = 0;

	for (struct dirent *entry; entries && result == 0 && (entry = readdir(entries));)
		if (symlink(FORMAT("%s/%s", cwd, entry->d_name),
			    FORMAT("%s/%s", directory, entry->d_name)) < 0 &&
		    errno != EEXIST)
			result = -1;
	if (entries)
		closedir(entries);
	return result < 0 ? -1 : chmod(directory, 0555);
}

/* For the modules that a program writes before it imports them. */
static int extend_python_path(const char *cwd)
{
	const char *others = getenv("PYTHONPATH") ?: "";
	AUTO_FREE char *joined = NULL;

	return asprintf(&joined, "%s%s%s", cwd, *others ? ":" : "", others) < 0
		       ? -1
		       : setenv("PYTHONPATH", joined, 1);
}

/* In the working directory, unless that is someone's folder or cannot take it. */
static int place(char path[static PATH_MAX], const char *name, struct slice source)
{
	char cwd[PATH_MAX], directory[] = SANDBOX_TMP "/run_code.XXXXXX";

	if (!getcwd(cwd, sizeof(cwd)))
		return -1;
	if (!is_in_writable_mount(cwd) && write_source(path, cwd, name, source) == 0)
		return 0;
	if (!mkdtemp(directory) || write_source(path, directory, name, source) < 0 ||
	    link_entries(directory, cwd) < 0)
		return -1;
	return streq(strrchr(name, '.') ?: "", ".py") ? extend_python_path(cwd) : 0;
}

/* The NAME of {source:NAME}. */
static bool read_placeholder(const char *word, char name[static NAME_MAX])
{
	const char *start = after_prefix(word, PLACEHOLDER);
	size_t size = start ? strcspn(start, "/}") : 0;

	/* With room for a longer suffix. */
	if (!size || size > NAME_MAX - 2 || !streq(start + size, "}"))
		return false;
	snprintf(name, NAME_MAX, "%.*s", (int)size, start);
	return true;
}

int source_place(struct strings argv, struct error *err)
{
	static char path[PATH_MAX];
	AUTO_BUFFER struct buffer source = { 0 };
	char name[NAME_MAX];
	size_t at = 1;

	while (at < argv.count && !read_placeholder(argv.items[at], name))
		at++;
	if (at >= argv.count)
		return 0;
	if (read_all(STDIN_FILENO, &source, 2 * TOOL_FILE_MAX) < 0 || !*file_input_is_whole)
		return error_set(err, ERR_UNAVAILABLE, "the source did not arrive whole");

	char *dot = strrchr(name, '.');

	if (dot && streq(dot, ".js"))
		snprintf(dot + 1, sizeof("mjs"), "%s", javascript_suffix(buffer_slice(&source)));
	if (place(path, name, buffer_slice(&source)) < 0)
		return error_sys(err, "write the source to %s", name);
	argv.items[at] = path;
	return 0;
}
