/*
 * The latest of a background job's output, both streams in the order in which they came. An offset
 * counts every byte of either since the job began, so it stays good as old bytes are dropped.
 *
 * The bytes lie in the supervisor's journal, in a ring, and after it a bit for each that says
 * whether it is standard error's. Only what is held takes memory.
 */
#pragma once

#include "common/wire/message.h"

#define BACKLOG_RING (2 * KEPT_OUTPUT_MAX)
#define BACKLOG_ROOM (BACKLOG_RING + BACKLOG_RING / 8)

struct backlog {
	uint64_t base; /* of its room in the journal */
	uint64_t start, end;
	uint64_t freed_to;
};

static inline uint64_t backlog_size(const struct backlog *backlog)
{
	return backlog->end - backlog->start;
}

/* Drops the oldest to stay within `max_size`. Without memory it drops all. */
void backlog_add(struct backlog *backlog, bool is_stderr, struct slice bytes, size_t max_size);

/* Frees what was dropped. That waits until the new start is saved, since a kill may come first. */
void backlog_free_dropped(struct backlog *backlog);

/*
 * What one stream has from an offset that is held, until the other's turn. Empty at the end. It may
 * stop short, but only after more than DATA_MAX. Valid until the next call.
 */
struct slice backlog_at(const struct backlog *backlog, uint64_t offset, bool *is_stderr);

void backlog_done(struct backlog *backlog);
