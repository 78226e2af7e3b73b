/*
 * A program whose allocations fail on demand. These definitions come before the C library's and the
 * sanitizer's, so they also catch what libevent, jansson, libyaml and the C library itself ask for.
 */
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/tools/beside.h"

/* In NAME.ration beside the executable. All processes of that name share it. */
struct ration {
	_Atomic uint64_t count;
	uint64_t first_failure, last_failure;
};

/* The sanitizer allocates through these before it can check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#define DECLARE(name) __typeof__(name) __libc_##name, __interceptor_##name __attribute__((weak))
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

DECLARE(malloc);
DECLARE(calloc);
DECLARE(realloc);

static struct ration *ration;

/* glibc 2.36 crashes if memory runs out while it reads nsswitch.conf or loads a module. */
static void load_name_services(void)
{
	while (getpwent() || getgrent())
		;
	endpwent();
	endgrent();
}

__attribute__((constructor)) static void map_ration(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s.ration", program_invocation_short_name);

	AUTO_FD int found = open_beside_executable(path);

	snprintf(path, sizeof(path), "/proc/self/fd/%d", found);

	AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC);
	struct ration *shared =
		mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (shared == MAP_FAILED)
		abort();
	if (streq(program_invocation_short_name, "cordon-setup"))
		load_name_services();
	ration = shared;
}

UNCHECKED static bool must_fail(void)
{
	if (!ration)
		return false;

	uint64_t number = ++ration->count;

	if (number < ration->first_failure || number > ration->last_failure)
		return false;
	errno = ENOMEM;
	return true;
}

UNCHECKED void *malloc(size_t size)
{
	return must_fail() ? NULL : REAL(malloc)(size);
}

UNCHECKED void *calloc(size_t nmemb, size_t size)
{
	return must_fail() ? NULL : REAL(calloc)(nmemb, size);
}

UNCHECKED void *realloc(void *ptr, size_t size)
{
	return must_fail() ? NULL : REAL(realloc)(ptr, size);
}

/* The sanitizer's own does not go through malloc(). */
char *strdup(const char *s)
{
	size_t size = strlen(s) + 1;
	char *copy = malloc(size);

	return copy ? memcpy(copy, s, size) : NULL;
}
