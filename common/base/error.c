#include "common/base/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *err, enum error_code code, const char *format, ...)
{
	va_list args;

	err->code = code;
	err->errnum = 0;
	err->retry_after_s = 0;
	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
	return -1;
}

int error_sys(struct error *err, const char *format, ...)
{
	va_list args;

	err->code = ERR_UNAVAILABLE;
	err->errnum = errno;
	err->retry_after_s = 0;
	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
	return error_append(err, ": %s", strerror(err->errnum));
}

int error_prefix(struct error *err, const char *format, ...)
{
	struct error inner = *err;
	va_list args;

	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
	return error_append(err, ": %s", inner.message);
}

int error_append(struct error *err, const char *format, ...)
{
	size_t used = strlen(err->message);
	va_list args;

	va_start(args, format);
	vsnprintf(err->message + used, sizeof(err->message) - used, format, args);
	va_end(args);
	return -1;
}

int error_no_memory(struct error *err)
{
	return error_set(err, ERR_UNAVAILABLE, "out of memory");
}
