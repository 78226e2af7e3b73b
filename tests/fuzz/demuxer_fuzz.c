/* An attached container's output. However it is cut, it must give what a plain walk of it does. */
#include <endian.h>

#include "broker/launch/relay.h"
#include "tests/fuzz/fuzz.h"

struct header {
	uint8_t stream, padding[3];
	uint32_t size;
};

static void walk(struct slice left, struct buffer *output, struct buffer *errors)
{
	struct header header;

	while (left.size >= sizeof(header)) {
		memcpy(&header, left.bytes, sizeof(header));
		left = slice_from(left, sizeof(header));

		size_t size = MIN(left.size, be32toh(header.size));

		must(buffer_append(header.stream == STDOUT_FILENO ? output : errors, left.bytes,
				   size) == 0);
		left = slice_from(left, size);
	}
}

void fuzz(struct slice input, struct arena *arena)
{
	AUTO_BUFFER struct buffer output = { 0 };
	AUTO_BUFFER struct buffer errors = { 0 };
	AUTO_BUFFER struct buffer relayed = { 0 };
	struct demuxer demuxer = { 0 };
	struct stderr_tail words = { 0 };

	walk(input, &output, &errors);
	while (input.size) {
		struct slice piece = take_piece(&input);
		uint8_t *bytes = arena_alloc(arena, piece.size, 1);

		must(bytes);
		memcpy(bytes, piece.bytes, piece.size);

		size_t kept = demuxer_feed(&demuxer, bytes, piece.size);

		must(kept <= piece.size && buffer_append(&relayed, bytes, kept) == 0);
	}
	/* The first byte of output is the greeting. */
	must(demuxer.was_greeted == (buffer_size(&output) > 0));
	must(same_bytes(buffer_slice(&relayed),
			slice_from(buffer_slice(&output), demuxer.was_greeted)));
	stderr_tail_add(&words, buffer_slice(&errors));
	must(streq(demuxer.tail.text, words.text));
}
