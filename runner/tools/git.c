#include "runner/tools/git.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/process.h"
#include "runner/confine/syscalls.h"

#define OUTPUT_MAX (64 * MIB)
#define SUBMODULE_MODE "160000 "
#define UNREADABLE_WARNING "warning: could not open directory '"

bool git_may_know(const char *path)
{
	char sought[PATH_MAX];

	for (size_t length = strlen(path) + 1; length--;)
		if ((path[length] == '/' || !path[length]) &&
		    path_format(sought, "%.*s/.git", (int)length, path) == 0 &&
		    access(sought, F_OK) == 0)
			return true;
	return false;
}

/*
 * A caller who may only search must not come to run anything. So this is the system's git and not
 * one from HOME, and it can start no process, whichever hook or helper a repository names. That
 * also makes someone else's repository safe to read.
 */
static void exec_git(void)
{
	/*
	 * Each record ends with NUL, so git quotes no name: "? NAME", or "H MODE ID STAGE\tNAME".
	 */
	/* clang-format off */
	const char *argv[] = { "git", "-c", "core.fsmonitor=", "-c", "safe.directory=*", "ls-files",
		"-z", "-t", "--stage", "--cached", "--others", "--exclude-standard", NULL };
	/* clang-format on */

	if (syscalls_forbid_forks() == 0 && setenv("LC_ALL", "C", 1) == 0 &&
	    setenv("PATH", "/usr/local/bin:/usr/bin:/bin", 1) == 0)
		execvp(argv[0], unconst(argv));
}

static bool read_text(int fd, struct buffer *text)
{
	return read_all(fd, text, OUTPUT_MAX) == 0 && buffer_append(text, "", 1) == 0;
}

bool git_ask(struct git_files *files, int dir)
{
	AUTO_FD int warnings = memfd_create("warnings", MFD_CLOEXEC);
	int ends[2], status = -1;

	if (warnings < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return false;

	pid_t pid = fork();

	if (pid == 0) {
		if (fchdir(dir) == 0 &&
		    process_prepare_child((const int[]){ -1, ends[1], warnings }, 3) == 0)
			exec_git();
		_exit(127);
	}
	close(ends[1]);

	bool is_whole = read_text(ends[0], &files->records);

	close(ends[0]);
	if (pid > 0)
		waitpid(pid, &status, 0);
	/* From within a submodule that has no .git, git sees only the submodule itself. */
	return status == 0 && is_whole && *buffer_bytes(&files->records) &&
	       !strstr((const char *)buffer_bytes(&files->records), "\t./") &&
	       lseek(warnings, 0, SEEK_SET) == 0 && read_text(warnings, &files->warnings);
}

/* Passes over the text's first bytes, which stay where they are. */
static char *take(struct buffer *text, size_t size)
{
	char *taken = unconst(buffer_bytes(text));

	text->start += size;
	return taken;
}

static enum git_kind next_warning(struct buffer *warnings, const char **name)
{
	const char *text = (const char *)buffer_bytes(warnings);
	const char *start = strstr(text, UNREADABLE_WARNING);
	const char *end = start ? strstr(start, "': ") : NULL;

	if (!end || end < (start += strlen(UNREADABLE_WARNING)))
		return GIT_END;

	size_t size = (size_t)(end - text) - (end[-1] == '/');

	take(warnings, size + 1)[size] = '\0';
	*name = start;
	return GIT_UNREADABLE;
}

enum git_kind git_next(struct git_files *files, const char **name)
{
	for (size_t size; (size = strlen((const char *)buffer_bytes(&files->records))) > 2;) {
		char *record = take(&files->records, size + 1), *tab = strchr(record, '\t');
		bool is_tracked = *record != '?' && tab;

		*name = is_tracked ? tab + 1 : record + 2;
		/* A file in a merge conflict comes several times. */
		if (files->last && streq(*name, files->last))
			continue;
		files->last = *name;
		if (record[size - 1] != '/')
			return is_tracked && after_prefix(record + 2, SUBMODULE_MODE)
				       ? GIT_REPOSITORY
				       : GIT_FILE;
		record[size - 1] = '\0';
		return GIT_REPOSITORY;
	}
	return next_warning(&files->warnings, name);
}

void git_done(struct git_files *files)
{
	buffer_done(&files->records);
	buffer_done(&files->warnings);
}
