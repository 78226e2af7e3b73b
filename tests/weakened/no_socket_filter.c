/* A runner in a pod whose kernel cannot filter sockets, and ignores a limit on processes. */
#include <sys/resource.h>

#include "common/base/util.h"
#include "runner/confine/delegate.h"

__typeof__(socket_filter_start) __wrap_socket_filter_start;
__typeof__(setrlimit) __wrap_setrlimit, __real_setrlimit;

bool __wrap_socket_filter_start(bool allows_only_tcp UNUSED)
{
	return false;
}

int __wrap_setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return resource == RLIMIT_NPROC ? 0 : __real_setrlimit(resource, limit);
}
