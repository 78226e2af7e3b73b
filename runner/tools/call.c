#include "runner/tools/call.h"

#include <sys/file.h>

#include "runner/files/file.h"

const char *call_next(const struct tool_call *call, const char *name, size_t *at)
{
	while (++*at < call->arguments.count) {
		const char *rest = after_prefix(call->arguments.items[*at], name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return NULL;
}

const char *call_text(const struct tool_call *call, const char *name)
{
	return call_next(call, name, &(size_t){ 0 }) ?: "";
}

int64_t call_number(const struct tool_call *call, const char *name)
{
	return strtoll(call_text(call, name), NULL, 10);
}

int call_fail(const struct tool_call *call, const char *what, int implied, struct error *err)
{
	int errnum = errno;

	error_set(err, ERR_INVALID, "%s: %.700s", what, call->given);
	if (errnum == 0 || errnum == implied)
		return -1;
	return error_append(err, " (%s)",
			    errnum == ENXIO ? "not a regular file" : strerror(errnum));
}

int call_lock(const struct tool_call *call)
{
	char real[PATH_MAX];

	if (!realpath(call->path, real))
		return -1;
	/* The directory, since the file itself is about to be replaced. */
	strrchr(real, '/')[1] = '\0';

	AUTO_FD int dir = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return dir >= 0 && flock(dir, LOCK_EX) == 0 ? fd_take(&dir) : -1;
}

static void tidy(char *path)
{
	size_t length = 0;

	for (const char *part = path; *part;) {
		part += strspn(part, "/");

		size_t size = strcspn(part, "/");

		if (size == 2 && after_prefix(part, "..")) {
			while (length && path[--length] != '/')
				;
		} else if (size > 1 || (size == 1 && *part != '.')) {
			path[length++] = '/';
			memmove(path + length, part, size);
			length += size;
		}
		part += size;
	}
	path[length ?: 1] = '\0';
}

int path_resolve(const char *path, const char *cwd, char out[static PATH_MAX])
{
	char expanded[PATH_MAX], base[PATH_MAX] = "";

	if (file_expand_home(path, expanded) < 0 ||
	    (*expanded != '/' &&
	     (*cwd ? path_resolve(cwd, "", base) < 0 : !getcwd(base, sizeof(base)))) ||
	    path_format(out, "%s/%s", base, expanded) < 0)
		return -1;
	tidy(out);
	return 0;
}

int path_enter(const char *cwd)
{
	char path[PATH_MAX];

	return path_resolve(cwd, "", path) < 0 ? -1 : chdir(path);
}
