#include "supervisor/jobs/backlog.h"

#include "common/base/text.h"
#include "common/wire/journal.h"
#include "common/wire/limits.h"

/* A page of bits' worth. */
#define FREEING_STEP (8 * JOURNAL_PAGE)

struct ring {
	uint64_t base, size;
};

enum access {
	READ,
	WRITE,
	ERASE
};

/* What was read last, since output can change streams at every byte. */
static struct {
	const struct backlog *backlog;
	uint64_t start, end;
	uint8_t bytes[2 * DATA_MAX], bits[2 * DATA_MAX / 8];
} view;

static struct ring bytes_of(const struct backlog *backlog)
{
	return (struct ring){ backlog->base, BACKLOG_RING };
}

static struct ring bits_of(const struct backlog *backlog)
{
	return (struct ring){ backlog->base + BACKLOG_RING, BACKLOG_RING / 8 };
}

/* What was never written reads as zeros. */
static bool ring_access(struct ring ring, enum access access, uint64_t from, uint64_t to,
			uint8_t *bytes)
{
	if (access == READ)
		memset(bytes, 0, to - from);
	for (uint64_t at = from, size; at < to; at += size) {
		uint64_t offset = ring.base + at % ring.size;

		size = MIN(to - at, ring.size - at % ring.size);
		if (access == ERASE)
			journal_erase(FD_JOURNAL, offset, size);
		else if (access == READ
				 ? pread(FD_JOURNAL, bytes + (at - from), size, (off_t)offset) < 0
				 : pwrite(FD_JOURNAL, bytes + (at - from), size, (off_t)offset) !=
					   (ssize_t)size)
			return false;
	}
	return true;
}

static bool mark_as_stderr(const struct backlog *backlog, uint64_t from, uint64_t to)
{
	uint8_t bits[DATA_MAX / 8 + 1], earlier;
	uint64_t first = from / 8, last = (to - 1) / 8;

	if (!ring_access(bits_of(backlog), READ, first, first + 1, &earlier))
		return false;
	memset(bits, 0xff, last - first + 1);
	bits[0] = (uint8_t)(earlier | 0xff << from % 8);
	bits[last - first] &= (uint8_t)(0xff >> (7 - (to - 1) % 8));
	return ring_access(bits_of(backlog), WRITE, first, last + 1, bits);
}

static void trim(struct backlog *backlog, size_t max_size)
{
	uint8_t first[UTF8_CHAR_MAX - 1];

	if (backlog_size(backlog) <= max_size)
		return;
	backlog->start = backlog->end - max_size;
	ring_access(bytes_of(backlog), READ, backlog->start, backlog->start + sizeof(first), first);
	for (size_t i = 0; i < MIN(sizeof(first), max_size) && utf8_is_continuation(first[i]); i++)
		backlog->start++;
}

void backlog_add(struct backlog *backlog, bool is_stderr, struct slice bytes, size_t max_size)
{
	uint64_t from = backlog->end, to = backlog->end += bytes.size;

	if (!ring_access(bytes_of(backlog), WRITE, from, to, unconst(bytes.bytes)) ||
	    (is_stderr && !mark_as_stderr(backlog, from, to)))
		backlog->start = to;
	trim(backlog, max_size);
}

/* All the rest of each ring, so that it makes up for a call that a kill prevented. */
void backlog_free_dropped(struct backlog *backlog)
{
	uint64_t next_start = backlog->start + BACKLOG_RING;

	if (backlog->start < backlog->freed_to + FREEING_STEP)
		return;
	backlog->freed_to = backlog->start;
	ring_access(bytes_of(backlog), ERASE, backlog->end,
		    next_start / JOURNAL_PAGE * JOURNAL_PAGE, NULL);
	ring_access(bits_of(backlog), ERASE, (backlog->end + 7) / 8, next_start / 8, NULL);
}

static bool is_stderr_at(uint64_t offset)
{
	return view.bits[(offset - view.start) / 8] >> offset % 8 & 1;
}

struct slice backlog_at(const struct backlog *backlog, uint64_t offset, bool *is_stderr)
{
	uint64_t turn = offset;

	if (view.backlog != backlog || offset < view.start ||
	    MIN(offset + DATA_MAX + 1, backlog->end) > view.end) {
		view.backlog = backlog;
		view.start = offset / 8 * 8;
		view.end = MIN(view.start + sizeof(view.bytes), backlog->end);
		ring_access(bytes_of(backlog), READ, view.start, view.end, view.bytes);
		ring_access(bits_of(backlog), READ, view.start / 8, (view.end + 7) / 8, view.bits);
	}
	*is_stderr = offset < view.end && is_stderr_at(offset);
	while (turn < MIN(view.end, offset + DATA_MAX + 1) && is_stderr_at(turn) == *is_stderr)
		turn += turn % 8 == 0 && view.bits[(turn - view.start) / 8] ==
						 (*is_stderr ? 0xff : 0)
				? 8
				: 1;
	return (struct slice){ view.bytes + (offset - view.start), MIN(turn, view.end) - offset };
}

void backlog_done(struct backlog *backlog)
{
	view.backlog = NULL;
	journal_erase(FD_JOURNAL, backlog->base, BACKLOG_ROOM);
}
