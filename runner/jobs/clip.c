#include "runner/jobs/clip.h"

void clip_init(struct clip *clip, uint64_t max_bytes, enum keep keep)
{
	uint64_t tail_max = keep == KEEP_TAIL ? max_bytes : keep == KEEP_BOTH ? max_bytes / 2 : 0;

	*clip = (struct clip){ .head_max = max_bytes - tail_max, .tail_max = tail_max };
}

void clip_done(struct clip *clip)
{
	free(clip->tail);
	clip->tail = NULL;
}

static uint64_t seam_start(const struct clip *clip)
{
	return clip->head_max - MIN(clip->head_max, sizeof(clip->seam));
}

uint64_t clip_passable(const struct clip *clip)
{
	return seam_start(clip) - MIN(seam_start(clip), clip->written);
}

static void feed_tail(struct clip *clip, const uint8_t *bytes, size_t size)
{
	if (!clip->tail_max)
		return;
	if (!clip->tail && !(clip->tail = malloc(clip->tail_max))) {
		/* With no memory for it the tail is lost, and the result says truncated. */
		clip->tail_max = 0;
		return;
	}
	while (size) {
		size_t at = clip->tail_end % clip->tail_max;
		size_t piece = MIN(size, clip->tail_max - at);

		memcpy(clip->tail + at, bytes, piece);
		clip->tail_end += piece;
		bytes += piece;
		size -= piece;
	}
}

size_t clip_feed(struct clip *clip, const uint8_t *bytes, size_t size)
{
	size_t passed = MIN(size, clip_passable(clip)), used = passed;

	for (; used < size && clip->written + used < clip->head_max; used++)
		clip->seam[clip->seam_end++] = bytes[used];
	if (used < size)
		feed_tail(clip, bytes + used, size - used);
	clip->written += size;
	return passed;
}

bool clip_truncated(const struct clip *clip)
{
	return clip->written > clip->head_max + clip->tail_max;
}

uint64_t clip_finish(struct clip *clip)
{
	if (!clip_truncated(clip))
		return clip->written;

	clip->seam_end -= utf8_unfinished(clip->seam, clip->seam_end);
	clip->tail_at = clip->tail_end - clip->tail_max;
	for (int i = 1; i < UTF8_CHAR_MAX && clip->tail_at < clip->tail_end; i++) {
		if (!utf8_is_continuation(clip->tail[clip->tail_at % clip->tail_max]))
			break;
		clip->tail_at++;
	}
	return seam_start(clip) + clip->seam_end;
}

struct slice clip_take(struct clip *clip, size_t max)
{
	struct slice piece = { 0 };

	if (clip->seam_at < clip->seam_end) {
		piece.bytes = clip->seam + clip->seam_at;
		piece.size = MIN(max, clip->seam_end - clip->seam_at);
		clip->seam_at += piece.size;
	} else if (clip->tail_at < clip->tail_end) {
		size_t at = clip->tail_at % clip->tail_max;

		piece.bytes = clip->tail + at;
		piece.size = MIN(max, MIN(clip->tail_end - clip->tail_at, clip->tail_max - at));
		clip->tail_at += piece.size;
	}
	return piece;
}

bool clip_is_empty(const struct clip *clip)
{
	return clip->seam_at == clip->seam_end && clip->tail_at == clip->tail_end;
}
