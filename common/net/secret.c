#include "common/net/secret.h"

#include <ctype.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define VALUE_MIN 6

static int read_file(const char *path, struct buffer *value, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "read %s", path);
	if (!S_ISREG(status.st_mode))
		return error_set(err, ERR_INVALID, "%s is not a regular file", path);
	if (status.st_mode & S_IROTH)
		return error_set(err, ERR_INVALID, "any user can read %s; run chmod o= on it",
				 path);
	return read_all(fd, value, SECRET_VALUE_MAX) < 0 ? error_sys(err, "read %s", path) : 0;
}

/* What an editor or `echo` adds. */
static void trim(struct buffer *value)
{
	if (buffer_size(value) >= strlen(BYTE_ORDER_MARK) &&
	    memcmp(buffer_bytes(value), BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		buffer_consume(value, strlen(BYTE_ORDER_MARK));
	while (buffer_size(value) && isspace(*buffer_bytes(value)))
		buffer_consume(value, 1);
	while (buffer_size(value) && isspace(buffer_bytes(value)[buffer_size(value) - 1]))
		buffer_truncate(value, buffer_size(value) - 1);
}

static const char *flaw_of(const struct secret *secret, struct slice value)
{
	const char *assignment = FORMAT("%s=", secret->name);
	uint8_t first = *value.bytes;

	for (size_t i = 0; i < value.size; i++)
		if (iscntrl(value.bytes[i]) || (!isascii(value.bytes[i]) && !secret->is_basic))
			return "has a line break or another character that a header cannot have; "
			       "give it the value alone";
	/* Base64 may end in any letter and two of these. */
	if (memmem(value.bytes, value.size - MIN(value.size, 2), assignment, strlen(assignment)) ||
	    (strchr("\"'", first) && first == value.bytes[value.size - 1]))
		return "has the value with its name or in quotes; give it the value alone";
	return value.size < VALUE_MIN ? "is under 6 bytes, and masking it would spoil answers"
				      : NULL;
}

static int read_value(const struct secret *secret, struct buffer *value, struct error *err)
{
	const char *source =
		*secret->file ? secret->file : FORMAT("the server's $%s", secret->variable);

	if (*secret->file
		    ? read_file(secret->file, value, err) < 0
		    : buffer_printf(value, "%s", secret->value ?: "") < 0 && error_no_memory(err))
		return -1;
	trim(value);
	if (!buffer_size(value) || buffer_size(value) > SECRET_VALUE_MAX)
		return error_set(err, ERR_INVALID, "%s is %s", source,
				 buffer_size(value) ? "over 8 KiB"
				 : *secret->file    ? "empty"
						    : "empty or not set");

	const char *flaw = flaw_of(secret, buffer_slice(value));

	return flaw ? error_set(err, ERR_INVALID, "%s %s", source, flaw) : 0;
}

int secret_read(const struct secret *secret, struct buffer *value, struct error *err)
{
	return read_value(secret, value, err) < 0 ? error_prefix(err, "credential %s", secret->name)
						  : 0;
}
