#include "supervisor/e2b/wire.h"

#include <endian.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/base/text.h"
#include "common/base/units.h"

#define HEAD_SIZE 5
/* The start of the year 9999. Python has no later one. */
#define LATEST_MS (UINT64_C(253370764800) * SECOND_MS)

int wire_take_frame(struct slice *bytes, size_t most, struct slice *frame, struct error *err)
{
	uint32_t size;

	if (bytes->size < HEAD_SIZE)
		return 0;
	memcpy(&size, bytes->bytes + 1, sizeof(size));
	size = be32toh(size);
	if (*bytes->bytes)
		return error_set(err, ERR_INVALID,
				 "body: a frame has the flags %u, and must be plain JSON with none",
				 *bytes->bytes);
	if (size > most)
		return error_set(err, ERR_TOO_LARGE,
				 "body: a frame of %u bytes is over the limit of %s", size,
				 QUANTITY(UNIT_BYTES, most));
	if (bytes->size - HEAD_SIZE < size)
		return 0;
	*frame = (struct slice){ bytes->bytes + HEAD_SIZE, size };
	*bytes = slice_after(*bytes, HEAD_SIZE + size);
	return 1;
}

/* The SDK encodes each part twice before it is a parameter. */
static const char *decode(char *text)
{
	MHD_http_unescape(text);
	MHD_http_unescape(text);
	return text;
}

json_t *wire_read_metadata(const char *query)
{
	AUTO_JSON json_t *pairs = json_object();
	AUTO_FREE char *copy = strdup(query);

	for (char *rest = copy, *value; copy && *query && (value = strsep(&rest, "&"));) {
		char *name = strsep(&value, "=");

		if (!value ||
		    json_object_set_new(pairs, decode(name), json_string(decode(value))) < 0)
			return NULL;
	}
	return copy ? json_incref(pairs) : NULL;
}

int wire_read_time(const char *text, uint64_t *unix_ms)
{
	struct tm parts = { 0 };
	uint64_t ms = 0;

	if (!(text = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts)))
		return -1;
	text += *text == '.';
	for (uint64_t unit = 100; *text >= '0' && *text <= '9'; unit /= 10)
		ms += unit * (uint64_t)(*text++ - '0');
	if (!(text = strptime(text, "%z", &parts)) || *text)
		return -1;

	long offset = parts.tm_gmtoff;
	time_t seconds = timegm(&parts) - offset;

	*unix_ms = seconds < 0 ? 0 : (uint64_t)seconds * SECOND_MS + ms;
	return 0;
}

json_t *wire_time_to_json(uint64_t unix_ms)
{
	time_t seconds = (time_t)(MIN(unix_ms, LATEST_MS) / SECOND_MS);
	struct tm parts;
	char text[64];

	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
	return json_sprintf("%s.%03uZ", text, (unsigned)(unix_ms % SECOND_MS));
}
