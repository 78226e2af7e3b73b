#include "supervisor/http/decoder.h"

#define ZLIB_CONST
#include <zlib.h>

#define PIECE_MAX (64 * KIB)
#define EITHER_FORMAT (MAX_WBITS + 32)

/* Limits count what comes out, so input that stands for nothing needs a bound of its own. */
#define PADDING_MAX MIB
#define INPUT_PER_BYTE_MAX 32

struct decoder {
	z_stream stream;
	uint64_t all_in, all_out;
	size_t fed;      /* of the input that is not yet used up */
	bool has_more;   /* zlib may hold output of what it was fed */
	bool is_between; /* a stream has ended; gzip lets another follow */
	size_t start, end;
	uint8_t piece[PIECE_MAX];
};

struct decoder *decoder_new(void)
{
	struct decoder *decoder = calloc(1, sizeof(*decoder));

	if (decoder && inflateInit2(&decoder->stream, EITHER_FORMAT) == Z_OK)
		return decoder;
	free(decoder);
	return NULL;
}

void decoder_free(struct decoder *decoder)
{
	if (decoder)
		inflateEnd(&decoder->stream);
	free(decoder);
}

static int fill(struct decoder *decoder, struct slice input, struct error *err)
{
	z_stream *stream = &decoder->stream;
	size_t offered = MIN(input.size - decoder->fed, PIECE_MAX);

	if (decoder->is_between)
		inflateReset(stream);
	stream->next_in = input.bytes + decoder->fed;
	stream->avail_in = (uInt)offered;
	stream->next_out = decoder->piece;
	stream->avail_out = PIECE_MAX;

	int result = inflate(stream, Z_SYNC_FLUSH);

	if (result == Z_MEM_ERROR)
		return error_no_memory(err);
	if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
		return error_set(err, ERR_INVALID, "Content-Encoding: the body is corrupt: %s",
				 stream->msg ?: "it needs a dictionary");
	decoder->is_between = result == Z_STREAM_END;
	decoder->has_more = !decoder->is_between && !stream->avail_out;
	decoder->start = 0;
	decoder->end = PIECE_MAX - stream->avail_out;
	decoder->fed += offered - stream->avail_in;
	decoder->all_in += offered - stream->avail_in;
	decoder->all_out += decoder->end;
	if (decoder->all_in > PADDING_MAX + INPUT_PER_BYTE_MAX * decoder->all_out)
		return error_set(err, ERR_TOO_LARGE,
				 "Content-Encoding: the body is nearly all padding");
	return 0;
}

int decoder_peek(struct decoder *decoder, struct slice input, struct slice *piece,
		 struct error *err)
{
	*piece = (struct slice){ 0 };
	if (decoder->start == decoder->end && fill(decoder, input, err) < 0)
		return -1;
	*piece = (struct slice){ decoder->piece + decoder->start, decoder->end - decoder->start };
	return 0;
}

size_t decoder_take(struct decoder *decoder, size_t size)
{
	decoder->start += size;

	bool owes_output = decoder->start < decoder->end || decoder->has_more;
	size_t used = decoder->fed - (owes_output && decoder->fed);

	decoder->fed -= used;
	return used;
}

int decoder_finish(const struct decoder *decoder, struct error *err)
{
	return decoder->is_between
		       ? 0
		       : error_set(err, ERR_INVALID, "Content-Encoding: the body is cut short");
}
