#include "runner/tools/git.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "common/base/arena.h"
#include "common/base/io.h"
#include "common/base/process.h"
#include "runner/confine/syscalls.h"

#define OUTPUT_MAX (64 * MIB)
#define WANTED_MAX 128
#define GIT "git", "-c", "core.fsmonitor=", "-c", "safe.directory=*"
#define SUBMODULE_MODE "160000 "
#define UNREADABLE_WARNING "warning: could not open directory '"

int git_depth(const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);
	char *end = real ? strchr(real, '\0') : NULL;

	for (int depth = 0; end; depth++, end = strrchr(real, '/')) {
		*end = '\0';
		if (access(FORMAT("%s/.git", real), F_OK) == 0)
			return depth;
	}
	return -1;
}

/*
 * A caller who may only search must not come to run anything. So this is the system's git and not
 * one from HOME, and it can start no process, whichever hook or helper a repository names. That
 * also makes someone else's repository safe to read.
 */
static void exec_git(const char *const *argv)
{
	if (syscalls_forbid_forks() == 0 && setenv("LC_ALL", "C", 1) == 0 &&
	    setenv("PATH", "/usr/local/bin:/usr/bin:/bin", 1) == 0)
		execvp(argv[0], unconst(argv));
}

static bool read_text(int fd, struct buffer *text)
{
	return read_all(fd, text, OUTPUT_MAX) == 0 && buffer_append(text, "", 1) == 0;
}

static bool run_git(int dir, const char *const *words, struct git_files *said)
{
	AUTO_FD int warnings = memfd_create("warnings", MFD_CLOEXEC);
	int ends[2], status = -1;

	if (warnings < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return false;

	pid_t pid = fork();

	if (pid == 0) {
		if (fchdir(dir) == 0 &&
		    process_prepare_child((const int[]){ -1, ends[1], warnings }, 3) == 0)
			exec_git(words);
		_exit(127);
	}
	close(ends[1]);

	bool is_whole = read_text(ends[0], &said->records);

	close(ends[0]);
	if (pid > 0)
		waitpid(pid, &status, 0);
	return status == 0 && is_whole && lseek(warnings, 0, SEEK_SET) == 0 &&
	       read_text(warnings, &said->warnings);
}

struct command {
	const char *words[16 + WANTED_MAX];
	size_t count, tries;
	struct arena arena;
};

/* Git has no braces, so each choice becomes a pattern of its own. */
static void unignore(struct command *command, const char *glob)
{
	const char *close = glob ? strchr(glob, '}') : NULL;
	const char *open = close ? memrchr(glob, '{', (size_t)(close - glob)) : NULL;

	/* A glob that matches every file does not ask for ignored ones. */
	if (!glob || command->tries++ >= WANTED_MAX || !glob[strspn(glob, "*/.")])
		return;
	if (!open) {
		const char *word = arena_printf(&command->arena, "--exclude=!**/%s",
						after_prefix(glob, "./") ?: glob + (*glob == '/'));

		if (word)
			command->words[command->count++] = word;
	}
	for (const char *at = open; at && at < close;) {
		int size = (int)strcspn(++at, ",}");

		unignore(command, arena_printf(&command->arena, "%.*s%.*s%s", (int)(open - glob),
					       glob, size, at, close + 1));
		at += size;
	}
}

bool git_ask(struct git_files *files, int dir, const struct filter *filter)
{
	/* Records end with NUL, so git quotes no name: "? NAME", or "H MODE ID STAGE\tNAME". */
	struct command command = {
		{ GIT, "ls-files", "-z", "-t", "--others", "--exclude-standard" }, 10
	};

	command.words[command.count++] = files->wants_ignored ? "--ignored" : "--stage";
	command.words[command.count++] = files->wants_ignored ? "--directory" : "--cached";
	/* In a directory that it ignores, git would list only what was added by force. */
	if (files->depth &&
	    run_git(dir, (const char *[]){ GIT, "check-ignore", "--no-index", ".", NULL }, files))
		return false;
	git_done(files);
	for (size_t i = 0; i < filter->includes.count; i++)
		unignore(&command, filter->includes.items[i]);
	unignore(&command, filter->within.items[0]);

	bool has_answered = run_git(dir, command.words, files);

	arena_done(&command.arena);
	/* From within a submodule that has no .git, git sees only the submodule itself. */
	return has_answered && *buffer_bytes(&files->records) &&
	       !strstr((const char *)buffer_bytes(&files->records), "\t./");
}

/* Passes over the text's first bytes, which stay where they are. */
static char *take(struct buffer *text, size_t size)
{
	char *taken = unconst(buffer_bytes(text));

	text->start += size;
	return taken;
}

static const char *next_unreadable(struct buffer *warnings, int depth)
{
	const char *text = (const char *)buffer_bytes(warnings);
	const char *start = strstr(text, UNREADABLE_WARNING);
	const char *end = start ? strstr(start, "': ") : NULL;

	if (!end || end < (start += strlen(UNREADABLE_WARNING)))
		return NULL;

	size_t size = (size_t)(end - text) - (end[-1] == '/');

	take(warnings, size + 1)[size] = '\0';
	/* Unlike a record, it starts at the repository's top. */
	for (; depth && strchr(start, '/'); depth--)
		start = strchr(start, '/') + 1;
	return start;
}

const char *git_next(struct git_files *files, bool *is_directory)
{
	for (size_t size; (size = strlen((const char *)buffer_bytes(&files->records))) > 2;) {
		char *record = take(&files->records, size + 1), *tab = strchr(record, '\t');
		bool is_tracked = *record != '?' && tab, has_slash = record[size - 1] == '/';
		const char *name = is_tracked ? tab + 1 : record + 2;

		/* A file in a merge conflict comes several times. */
		if (files->last && streq(name, files->last))
			continue;
		record[size - has_slash] = '\0';
		*is_directory =
			has_slash || (is_tracked && after_prefix(record + 2, SUBMODULE_MODE));
		return files->last = name;
	}
	*is_directory = true;
	return next_unreadable(&files->warnings, files->depth);
}

void git_done(struct git_files *files)
{
	buffer_done(&files->records);
	buffer_done(&files->warnings);
}
