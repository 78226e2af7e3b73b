#include "common/base/system.h"

int system_find(const char *name, char path[static PATH_MAX], struct error *err)
{
	char directories[] = SYSTEM_DIRECTORIES;

	if (*name == '/')
		return path_format(path, "%s", name) < 0 || access(path, X_OK) < 0
			       ? error_sys(err, "cannot run %s", name)
			       : 0;
	for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));)
		if (path_format(path, "%s/%s", directory, name) == 0 && access(path, X_OK) == 0)
			return 0;
	return error_set(err, ERR_UNAVAILABLE, "cannot run %s: it is not in " SYSTEM_DIRECTORIES,
			 name);
}

void system_inherit(const char **env, const char *const *names)
{
	/* getenv() points into the whole NAME=VALUE. */
	for (; *names; names++)
		if (getenv(*names))
			*env++ = getenv(*names) - strlen(*names) - 1;
	*env = NULL;
}
