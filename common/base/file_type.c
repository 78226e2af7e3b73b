#include "common/base/file_type.h"

#include <fcntl.h>

static const char *type_name(mode_t type)
{
	switch (type) {
	case S_IFREG:
		return "a file";
	case S_IFDIR:
		return "a directory";
	case S_IFLNK:
		return "a symbolic link";
	default:
		return "a device, FIFO or socket";
	}
}

int file_check_type(int dir, const char *name, const char *shown, mode_t type, struct error *err)
{
	struct stat old;

	if (fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) < 0 || (old.st_mode & S_IFMT) == type)
		return 0;
	return error_set(err, ERR_CONFLICT, "%.700s is %s, which %s cannot replace", shown,
			 type_name(old.st_mode & S_IFMT), type_name(type));
}
