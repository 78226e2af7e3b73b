/* The input as bytes to encode and as text to decode, with libsodium for a second opinion. */
#include <sodium.h>

#include "common/base/base64.h"
#include "tests/fuzz/fuzz.h"

#define VARIANT sodium_base64_VARIANT_ORIGINAL

static void check_encoding(struct slice bytes, struct arena *arena)
{
	size_t capacity = sodium_base64_encoded_len(bytes.size, VARIANT);
	char *theirs = arena_alloc(arena, capacity, 1);
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_BUFFER struct buffer again = { 0 };

	must(theirs && base64_encode(bytes, &text) == 0);
	sodium_bin2base64(theirs, capacity, bytes.bytes, bytes.size, VARIANT);
	must(same_bytes(buffer_slice(&text), (struct slice){ (uint8_t *)theirs, capacity - 1 }));
	must(base64_decode(buffer_slice(&text), &again) == 0);
	must(same_bytes(buffer_slice(&again), bytes));
}

/* What decodes is the encoding of its result, but for line breaks and one digit's spare bits. */
static void check_decoding(struct slice text)
{
	AUTO_BUFFER struct buffer bytes = { 0 };
	AUTO_BUFFER struct buffer again = { 0 };

	if (base64_decode(text, &bytes) < 0) {
		must(buffer_size(&bytes) == 0);
		return;
	}
	must(base64_encode(buffer_slice(&bytes), &again) == 0);

	struct slice left = buffer_slice(&again);

	for (size_t i = 0; i < text.size; i++) {
		if (text.bytes[i] == '\r' || text.bytes[i] == '\n')
			continue;

		uint8_t digit = take_byte(&left);

		must(digit &&
		     (digit == text.bytes[i] || (digit != '=' && left.size && *left.bytes == '=')));
	}
	must(left.size == 0);
}

void fuzz(struct slice input, struct arena *arena)
{
	check_encoding(input, arena);
	check_decoding(input);
}
