#include "runner/jobs/flush.h"

#include "runner/jobs/marker.h"
#include "runner/poller.h"

#define QUIET_MS 100
#define PATIENCE_MS SECOND_MS

/* The time that a slow reader takes over this much does not count. A few pipes hold no more. */
#define IN_FLIGHT_MAX MIB

void flush_start(struct flush *flush, const struct streams *streams)
{
	uint64_t now = now_ms(), size = streams_written(streams);

	*flush = (struct flush){ now + PATIENCE_MS, now + QUIET_MS, now, size, size, false };
}

bool flush_is_over(struct flush *flush, const struct streams *streams)
{
	uint64_t now = now_ms(), size = streams_written(streams);

	if (!streams_have_writer(streams))
		return true;
	if (flush->was_held_up && size - flush->first_size < IN_FLIGHT_MAX)
		flush->end_ms += now - flush->looked_ms;
	if (flush->was_held_up || size != flush->size ||
	    (now >= flush->quiet_ms && marker_is_busy(streams->child->marker)))
		flush->quiet_ms = now + QUIET_MS;
	flush->was_held_up = streams_wait_for_reader(streams);
	flush->looked_ms = now;
	flush->size = size;
	poller_wake_by(MIN(flush->quiet_ms, flush->end_ms));
	return now >= MIN(flush->quiet_ms, flush->end_ms);
}
