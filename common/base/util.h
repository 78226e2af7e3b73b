/* Small tools that every process uses: scoped cleanup, sizes, the clock. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define SECOND_MS UINT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)

/* No limit. Small enough that adding a clock reading to it cannot overflow. */
#define UNLIMITED (UINT64_C(1) << 62)

/* Keeps errno, so that it can run between a failure and its report. */
static inline void fd_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

static inline int fd_take(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline void free_at(void *pointer_to_pointer)
{
	free(*(void **)pointer_to_pointer);
}

#define AUTO_FD __attribute__((cleanup(fd_close)))
#define AUTO_FREE __attribute__((cleanup(free_at)))

static inline uint64_t clock_ms(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static inline uint64_t now_ms(void)
{
	return clock_ms(CLOCK_MONOTONIC);
}

static inline bool streq(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

/* What follows the prefix, or NULL if the text does not start with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* For the few interfaces, such as exec's, that promise not to write but do not say const. */
static inline void *unconst(const void *pointer)
{
	union {
		const void *in;
		void *out;
	} cast = { .in = pointer };

	return cast.out;
}

/* Borrowed bytes. */
struct slice {
	const uint8_t *bytes;
	size_t size;
};

static inline struct slice slice_of_text(const char *text)
{
	return (struct slice){ (const uint8_t *)text, strlen(text) };
}

/* `skipped` is at most its size. */
static inline struct slice slice_after(struct slice slice, size_t skipped)
{
	return (struct slice){ slice.bytes + skipped, slice.size - skipped };
}

/* The next field that ends with NUL; "" when there is none. */
static inline const char *slice_take_field(struct slice *left)
{
	const char *field = (const char *)left->bytes;
	size_t size = strnlen(field, left->size) + 1;

	if (size > left->size)
		return "";
	*left = slice_after(*left, size);
	return field;
}

/* Borrowed strings. */
struct strings {
	const char **items;
	size_t count;
};

static inline bool strings_contain(struct strings list, const char *wanted)
{
	for (size_t i = 0; i < list.count; i++)
		if (streq(list.items[i], wanted))
			return true;
	return false;
}
