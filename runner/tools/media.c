#include "runner/tools/media.h"

#include "common/base/text.h"

#define STRAY_BYTES_MAX 8

static bool has_at(struct slice file, size_t offset, const char *mark)
{
	return file.size >= offset + strlen(mark) &&
	       memcmp(file.bytes + offset, mark, strlen(mark)) == 0;
}

const char *media_image_type(struct slice file)
{
	const char *type = NULL;

	if (has_at(file, 0, "\x89PNG\r\n\x1a\n"))
		return "image/png";
	if (has_at(file, 0, "\xff\xd8\xff"))
		return "image/jpeg";
	if (has_at(file, 0, "GIF87a") || has_at(file, 0, "GIF89a"))
		type = "image/gif";
	if (has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP"))
		type = "image/webp";
	/* A text could start with either of those. */
	return type && memchr(file.bytes, '\0', file.size) ? type : NULL;
}

bool media_is_binary(struct slice bytes)
{
	size_t controls = 0, invalid = 0;

	for (size_t at = 0, length; at < bytes.size; at += length ?: 1) {
		uint8_t byte = bytes.bytes[at];

		length = byte < 0x80 ? 1 : utf8_char_length(bytes.bytes + at, bytes.size - at);
		invalid += length == 0;
		/* A terminal's log has those from bell to return, and escape. */
		controls += byte < '\a' || (byte > '\r' && byte < ' ' && byte != '\033');
	}
	return controls && controls + invalid > MAX(STRAY_BYTES_MAX, bytes.size / 10);
}
