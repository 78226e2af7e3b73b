#include "runner/jobs/flush.h"

#include "runner/confine/processes.h"
#include "runner/jobs/marker.h"
#include "runner/poller.h"

#define QUIET_MS 100
#define TIMEOUT_MS SECOND_MS

/* Waiting for a slow reader does not count, up to this much output: what a few pipes can hold. */
#define IN_FLIGHT_MAX MIB

/* Running, or waiting for the CPU or a disk. */
static bool is_busy(pid_t pid)
{
	struct process_file status;

	process_read(pid, "status", &status);
	return strspn(process_field(&status, "State"), "RD");
}

void flush_start(struct flush *flush, const struct streams *streams)
{
	uint64_t now = now_ms(), size = streams_written(streams);

	*flush = (struct flush){ .end_ms = now + TIMEOUT_MS,
				 .quiet_ms = now + QUIET_MS,
				 .asked_ms = now,
				 .looked_ms = now,
				 .first_size = size,
				 .size = size };
}

bool flush_is_over(struct flush *flush, const struct streams *streams)
{
	uint64_t now = now_ms(), size = streams_written(streams);

	if (!streams_have_writer(streams) || flush->is_cancelled)
		return true;
	/* A slow filter will end by itself, so its time counts from the last of its input. */
	if (now >= flush->asked_ms + QUIET_MS) {
		flush->asked_ms = now;
		if (marker_any(streams->child->marker, process_has_input_left)) {
			flush->end_ms = now + TIMEOUT_MS;
			flush->quiet_ms = flush->has_filter ? flush->quiet_ms : flush->end_ms;
			flush->has_filter = true;
		}
	}
	if (flush->was_held_up && size - flush->first_size < IN_FLIGHT_MAX)
		flush->end_ms += now - flush->looked_ms;
	if (flush->was_held_up || size != flush->size ||
	    (now >= flush->quiet_ms && marker_any(streams->child->marker, is_busy)))
		flush->quiet_ms = now + (flush->has_filter ? TIMEOUT_MS : QUIET_MS);
	flush->was_held_up = streams_wait_for_reader(streams);
	flush->looked_ms = now;
	flush->size = size;
	poller_wake_by(MIN(flush->quiet_ms, flush->end_ms));
	return now >= MIN(flush->quiet_ms, flush->end_ms);
}
