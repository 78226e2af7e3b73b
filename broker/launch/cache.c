#include "broker/launch/cache.h"

#include "common/wire/state_dir.h"

#define CACHE_NAME "cordon-cache"

static bool is_ours(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 && is_our_directory(&status);
}

/* What is there goes into other sandboxes, so it is never in /tmp, which a job might have. */
int cache_find(const struct launch *launch, char path[static PATH_MAX])
{
	const char *parent = geteuid() == 0 ? "/run" : FORMAT("/run/user/%u", geteuid());

	if (!is_ours(parent) || access(parent, W_OK) < 0) {
		parent = launch->state_dir;
		if (!*parent || path_make_directories(parent, 0700) < 0 || !is_ours(parent))
			return -1;
	}
	if (path_format(path, "%s/" CACHE_NAME, parent) < 0)
		return -1;
	return is_ours(path) || (mkdir(path, 0700), is_ours(path)) ? 0 : -1;
}
