#include "images/lower.h"

#include "common/base/tree.h"

int layer_open(int layer, const char *path, int flags)
{
	return open_resolving(layer, *path ? path : ".", flags | O_NOFOLLOW,
			      RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH);
}

bool is_whiteout(const struct stat *status)
{
	return S_ISCHR(status->st_mode);
}

int lower_next(const struct lower *lower, size_t *depth, const char *path, struct stat *status)
{
	while (*depth) {
		int layer = lower->layers[--*depth];
		AUTO_FD int fd = layer_open(layer, path, O_PATH);

		if (fd < 0 && errno == ENOENT)
			continue;
		if (fd < 0 || fstat(fd, status) < 0 || is_whiteout(status))
			break;
		/* Only directories merge. */
		if (!S_ISDIR(status->st_mode))
			*depth = 0;
		return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode)
			       ? layer_open(layer, path, O_RDONLY)
			       : fd_take(&fd);
	}
	*depth = 0;
	return -1;
}

bool lower_stat(const struct lower *lower, const char *path, struct stat *status)
{
	AUTO_FD int fd = lower_next(lower, &(size_t){ lower->count }, path, status);

	return fd >= 0;
}
