#include "broker/launch/mounts/guard.h"

#include <libgen.h>

#include "broker/launch/launcher.h"
#include "broker/launch/mounts/placeholder.h"
#include "broker/launch/mounts/sources.h"

bool is_in_writable_mount(const struct guard *guard, const char *host)
{
	for (size_t i = 0; i < guard->launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(guard->launch, i) &&
		    path_is_below(host, guard->launch->mount_hosts.items[i]))
			return true;
	return false;
}

mode_t type_of(const char *directory, const char *name, char path[static PATH_MAX])
{
	struct stat status;

	return path_format(path, "%s/%s", streq(directory, "/") ? "" : directory, name) < 0 ||
			       lstat(path, &status) < 0
		       ? 0
		       : status.st_mode & S_IFMT;
}

static int pin_parents(const struct guard *guard, const char *host)
{
	const char *parent = dirname(FORMAT("%s", host));

	if (!is_in_writable_mount(guard, parent))
		return 0;
	return pin_parents(guard, parent) < 0 ? -1 : sources_add(COVER_PIN, parent, guard->err);
}

/* If we cannot write there, no job can, unless it may change the directory's mode. */
static bool is_closed_to_jobs(const struct guard *guard, const char *host)
{
	struct stat parent;

	return errno == EROFS ||
	       (errno == EACCES && stat(dirname(FORMAT("%s", host)), &parent) == 0 &&
		parent.st_uid != guard->launch->uid);
}

int protect(const struct guard *guard, const char *directory, const char *name, const char *content)
{
	char host[PATH_MAX];
	mode_t type = type_of(directory, name, host);

	if (!is_in_writable_mount(guard, host) || source_find(COVER_READ_ONLY, host))
		return 0;
	if (S_ISLNK(type))
		return error_set(
			guard->err, ERR_UNAVAILABLE,
			"%.300s is a symbolic link, which a job could point at a program for "
			"git to run; replace it with what it leads to, or if you trust the job, "
			"mount %.300s writable by its own name too",
			host, directory);
	if (placeholder_hold(host, content) < 0)
		return !type && is_closed_to_jobs(guard, host)
			       ? 0
			       : error_sys(guard->err, "guard %.700s", host);
	return pin_parents(guard, host) < 0 ? -1 : sources_add(COVER_READ_ONLY, host, guard->err);
}

int protect_real(const struct guard *guard, const char *real, const char *content)
{
	const char *slash = strrchr(real, '/');

	return protect(guard, FORMAT("%.*s", (int)(slash - real), real), slash + 1, content);
}
