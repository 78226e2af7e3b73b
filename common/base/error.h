/* Errors are values: the caller owns one, and whoever decides what happens next reports it. */
#pragma once

#include "common/base/util.h"

#define ERROR_MESSAGE_MAX 1024
#define RETRY_AFTER_MAX_S 86400

/* The kinds that a client can tell apart. */
enum error_code {
	ERR_INVALID,
	ERR_UNAUTHENTICATED,
	ERR_DENIED,
	ERR_NOT_FOUND,
	ERR_CONFLICT,
	ERR_TOO_LARGE,
	ERR_OVER_QUOTA,
	ERR_UNAVAILABLE,
	ERR_COUNT
};

struct error {
	enum error_code code;
	int errnum;             /* 0 unless a system call failed */
	uint64_t retry_after_s; /* 0 unless it is known when asking again could help */
	char message[ERROR_MESSAGE_MAX];
};

/* These return -1, so that a failing function can end with one of them. */
int error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF(3, 4);

/* Adds errno's text. The code is ERR_UNAVAILABLE. */
int error_sys(struct error *err, const char *format, ...) PRINTF(2, 3);

/* Puts context in front of the message, or a remedy after it. */
int error_prefix(struct error *err, const char *format, ...) PRINTF(2, 3);
int error_append(struct error *err, const char *format, ...) PRINTF(2, 3);

int error_no_memory(struct error *err);
