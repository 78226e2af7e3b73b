#include "proxy/mask.h"

/* A live stream often pauses after a letter or two that a text starts with, and must not stall. */
#define NEVER_HELD_MAX 3

void mask_apply(struct strings texts, uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < texts.count; i++) {
		size_t length = strlen(texts.items[i]);

		for (uint8_t *at = bytes;
		     (at = memmem(at, size - (size_t)(at - bytes), texts.items[i], length));
		     at += length)
			memset(at, '*', length);
	}
}

/* The longest end of the bytes that the text starts with. */
static size_t overlap(struct slice bytes, const char *text)
{
	size_t size = MIN(bytes.size, strlen(text) - 1);

	while (size && memcmp(bytes.bytes + bytes.size - size, text, size) != 0)
		size--;
	return size;
}

int mask_pass(struct mask *mask, struct slice *bytes, bool is_last)
{
	size_t unsure = 0, held = 0;

	buffer_consume(&mask->bytes, mask->settled);
	mask->given -= mask->settled;
	if (buffer_append(&mask->bytes, bytes->bytes, bytes->size) < 0)
		return -1;

	struct slice all = buffer_slice(&mask->bytes);

	mask_apply(mask->texts, unconst(all.bytes), all.size);
	for (size_t i = 0; !is_last && i < mask->texts.count; i++) {
		size_t size = overlap(all, mask->texts.items[i]);

		unsure = MAX(unsure, size);
		if (size > MIN(NEVER_HELD_MAX, strlen(mask->texts.items[i]) / 8))
			held = MAX(held, size);
	}

	size_t end = MAX(all.size - held, mask->given);

	*bytes = (struct slice){ all.bytes + mask->given, end - mask->given };
	mask->given = end;
	mask->settled = all.size - unsure;
	return 0;
}
