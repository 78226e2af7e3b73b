#include "broker/launch/relay.h"

#include <endian.h>

/* One direction. It reads only when it has written everything, so it never holds more. */
static struct pump {
	int from, to;
	struct demuxer *demuxer; /* or NULL */
	size_t start, end;
	uint8_t bytes[2 * DATA_MAX];
} in, out;

size_t demuxer_feed(struct demuxer *demuxer, uint8_t *bytes, size_t size)
{
	size_t kept = 0;

	if (demuxer->is_bypassed)
		return size;
	for (size_t at = 0; at < size;) {
		if (demuxer->payload_left == 0) {
			demuxer->header[demuxer->header_size++] = bytes[at++];
			if (demuxer->header_size == sizeof(demuxer->header)) {
				memcpy(&demuxer->payload_left, demuxer->header + 4, 4);
				demuxer->payload_left = be32toh(demuxer->payload_left);
				demuxer->header_size = 0;
			}
			continue;
		}

		size_t piece = MIN(size - at, demuxer->payload_left);

		if (demuxer->header[0] == STDOUT_FILENO && !demuxer->was_greeted) {
			demuxer->was_greeted = true;
			piece = 1;
		} else if (demuxer->header[0] == STDOUT_FILENO) {
			memmove(bytes + kept, bytes + at, piece);
			kept += piece;
		} else {
			stderr_tail_add(&demuxer->tail, (struct slice){ bytes + at, piece });
		}
		demuxer->payload_left -= (uint32_t)piece;
		at += piece;
	}
	return kept;
}

static struct pollfd pump_waits_for(const struct pump *pump)
{
	return pump->start < pump->end ? (struct pollfd){ pump->to, POLLOUT }
				       : (struct pollfd){ pump->from, POLLIN };
}

/* Returns the descriptor that has closed, or -1. */
static int pump_step(struct pump *pump)
{
	if (pump->start == pump->end) {
		ssize_t got = read(pump->from, pump->bytes, sizeof(pump->bytes));

		if (got <= 0)
			return got < 0 && errno == EAGAIN ? -1 : pump->from;
		pump->start = 0;
		pump->end = pump->demuxer ? demuxer_feed(pump->demuxer, pump->bytes, (size_t)got)
					  : (size_t)got;
	}

	ssize_t written = write(pump->to, pump->bytes + pump->start, pump->end - pump->start);

	if (written < 0)
		return errno == EAGAIN ? -1 : pump->to;
	pump->start += (size_t)written;
	return -1;
}

enum wait_result relay_start(int far, struct demuxer *demuxer)
{
	in.from = out.to = LAUNCHER_FD_STREAM;
	in.to = out.from = far;
	out.demuxer = demuxer;
	if (fd_set_nonblocking(far) < 0 || fd_set_nonblocking(LAUNCHER_FD_STREAM) < 0)
		return WAIT_STOPPED;
	return WAIT_READY;
}

enum wait_result relay_step(struct pollfd *fds, size_t count, uint64_t deadline_ms,
			    bool takes_input)
{
	fds[0] = pump_waits_for(&out);
	fds[1] = takes_input ? pump_waits_for(&in) : (struct pollfd){ -1 };
	if (launcher_wait(fds, count, deadline_ms, true) == WAIT_STOPPED)
		return WAIT_STOPPED;

	int closed = fds[0].revents ? pump_step(&out) : -1;

	if (closed >= 0)
		return closed == out.from ? WAIT_ENDED : WAIT_STOPPED;
	closed = fds[1].revents ? pump_step(&in) : -1;
	/* The far side takes no more input, but the end of its output may still be on the way. */
	if (closed == out.from)
		in.from = in.to = -1;
	return closed == LAUNCHER_FD_STREAM ? WAIT_STOPPED : WAIT_READY;
}
