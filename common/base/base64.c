#include "common/base/base64.h"

static const uint8_t alphabet[] =
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static void encode_group(const uint8_t *in, uint8_t *out)
{
	uint32_t group = (uint32_t)in[0] << 16 | (uint32_t)in[1] << 8 | in[2];

	out[0] = alphabet[group >> 18];
	out[1] = alphabet[group >> 12 & 63];
	out[2] = alphabet[group >> 6 & 63];
	out[3] = alphabet[group & 63];
}

int base64_encode(struct slice bytes, struct buffer *out)
{
	size_t whole = bytes.size / 3, rest = bytes.size % 3, size = 4 * (whole + (rest > 0));
	uint8_t *text = buffer_reserve(out, size), last[3] = { 0 };

	if (!text)
		return -1;
	for (size_t i = 0; i < whole; i++)
		encode_group(bytes.bytes + 3 * i, text + 4 * i);
	if (rest) {
		memcpy(last, bytes.bytes + 3 * whole, rest);
		encode_group(last, text + 4 * whole);
		memset(text + size - (3 - rest), '=', 3 - rest);
	}
	buffer_commit(out, size);
	return 0;
}

int base64_decode(struct slice text, struct buffer *out)
{
	uint8_t *bytes = buffer_reserve(out, text.size), values[256];
	size_t size = 0, digits = 0, padding = 0;
	uint32_t group = 0;

	if (!bytes)
		return -1;
	memset(values, 0xff, sizeof(values));
	for (uint8_t i = 0; i < 64; i++)
		values[alphabet[i]] = i;
	for (size_t at = 0; at < text.size; at++) {
		uint8_t digit = text.bytes[at], value = values[digit];

		if (value == 0xff || padding) {
			if (digit == '\r' || digit == '\n')
				continue;
			if (digit != '=' || ++padding > 2)
				return -1;
			value = 0;
		}
		group = group << 6 | value;
		if (++digits % 4 == 0) {
			bytes[size++] = (uint8_t)(group >> 16);
			bytes[size++] = (uint8_t)(group >> 8);
			bytes[size++] = (uint8_t)group;
		}
	}
	if (digits % 4)
		return -1;
	buffer_commit(out, size - padding);
	return 0;
}
