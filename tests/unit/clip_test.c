#include "runner/jobs/clip.h"
#include "tests/unit/unit.h"

/* Feeds the text in pieces of up to `step` bytes. Returns the head's size. */
static size_t run_clip(struct slice text, uint64_t limit, enum keep keep, size_t step,
		       struct buffer *kept)
{
	struct clip clip;

	clip_init(&clip, limit, keep);
	for (size_t at = 0, piece; at < text.size; at += piece) {
		piece = 1 + random_below(MIN(step, text.size - at));
		buffer_append(kept, text.bytes + at, clip_feed(&clip, text.bytes + at, piece));
	}

	size_t head_size = clip_finish(&clip);

	while (!clip_is_empty(&clip)) {
		struct slice rest = clip_take(&clip, step);

		buffer_append(kept, rest.bytes, rest.size);
	}
	ck_assert(clip.written == text.size && clip_truncated(&clip) == (text.size > limit));
	clip_done(&clip);
	return head_size;
}

/* The plain way, with all the text at hand. */
static void expect(struct slice text, uint64_t limit, enum keep keep, size_t *head, size_t *tail)
{
	*tail = keep == KEEP_HEAD ? 0 : keep == KEEP_TAIL ? limit : limit / 2;
	*head = limit - *tail;
	if (text.size <= limit) {
		*head = text.size;
		*tail = 0;
		return;
	}
	while (utf8_is_continuation(text.bytes[*head]))
		--*head;
	while (*tail && utf8_is_continuation(text.bytes[text.size - *tail]))
		--*tail;
}

START_TEST(what_is_kept_is_whole_characters_however_they_were_written)
{
	static const char *const characters[] = { "a", "é", "☃", "😀" };

	for (int round = 0; round < 5000; round++) {
		AUTO_BUFFER struct buffer text = { 0 }, kept = { 0 };
		enum keep keep = (enum keep)random_below(KEEP_COUNT);
		uint64_t limit = 1 + random_below(30);
		size_t head, tail;

		for (size_t left = random_below(25); left; left--) {
			const char *character = characters[random_below(COUNT(characters))];

			buffer_append(&text, character, strlen(character));
		}
		expect(buffer_slice(&text), limit, keep, &head, &tail);
		ck_assert_uint_eq(
			run_clip(buffer_slice(&text), limit, keep, 1 + random_below(40), &kept),
			head);
		ck_assert_uint_eq(buffer_size(&kept), head + tail);
		ck_assert_mem_eq(buffer_bytes(&kept), buffer_bytes(&text), head);
		ck_assert_mem_eq(buffer_bytes(&kept) + head,
				 buffer_bytes(&text) + buffer_size(&text) - tail, tail);
	}
}
END_TEST

START_TEST(bytes_that_are_not_text_are_kept_when_nothing_is_cut)
{
	for (enum keep keep = 0; keep < KEEP_COUNT; keep++) {
		AUTO_BUFFER struct buffer kept = { 0 };

		run_clip(slice_of("\x80\x80\xff\xe2\x98"), 5, keep, 2, &kept);
		ck_assert_uint_eq(buffer_size(&kept), 5);
		ck_assert_mem_eq(buffer_bytes(&kept), "\x80\x80\xff\xe2\x98", 5);
	}
}
END_TEST

SUITE(what_is_kept_is_whole_characters_however_they_were_written,
      bytes_that_are_not_text_are_kept_when_nothing_is_cut)
