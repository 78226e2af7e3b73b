/* A supervisor that keeps the host's root directory. */
#include "common/base/util.h"

__typeof__(chroot) __wrap_chroot;

int __wrap_chroot(const char *path UNUSED)
{
	return 0;
}
