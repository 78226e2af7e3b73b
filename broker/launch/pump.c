#include "broker/launch/pump.h"

#include <endian.h>
#include <poll.h>

#include "broker/launch/cpu.h"
#include "broker/launch/docker/door.h"

/* One direction. It reads only when it has written everything, so it never holds more. */
struct pump {
	int from, to;
	struct demuxer *demuxer; /* or NULL */
	size_t start, end;
	uint8_t bytes[2 * DATA_MAX];
};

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
			stderr_tail_add(&demuxer->words, (struct slice){ bytes + at, piece });
		}
		demuxer->payload_left -= (uint32_t)piece;
		at += piece;
	}
	return kept;
}

static struct pollfd pump_waits_for(const struct pump *pump)
{
	return pump->start < pump->end ? (struct pollfd){ .fd = pump->to, .events = POLLOUT }
				       : (struct pollfd){ .fd = pump->from, .events = POLLIN };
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

/* Returns the descriptor that has closed, or -1. */
static int step_inward(struct pump *in, int *door, uint64_t uid)
{
	if (*door < 0)
		return pump_step(in);
	if (door_answer(*door, uid, LAUNCHER_FD_STREAM)) {
		fd_close(door);
		launcher_release_stream();
		in->from = in->to = -1;
	}
	return -1;
}

bool pump_run(int far, struct slice early, int *door, uint64_t uid, struct demuxer *demuxer,
	      struct image_watch *watch)
{
	static struct pump in, out;

	in.from = out.to = LAUNCHER_FD_STREAM;
	in.to = out.from = far;
	out.demuxer = demuxer;
	if (early.size > sizeof(out.bytes) || fd_set_nonblocking(far) < 0 ||
	    fd_set_nonblocking(LAUNCHER_FD_STREAM) < 0)
		return false;
	memcpy(out.bytes, early.bytes, early.size);
	out.end = demuxer_feed(demuxer, out.bytes, early.size);

	for (;;) {
		if (demuxer->was_greeted)
			fd_close(door);

		/*
		 * While the door is open, what the broker sends stays in the stream for the
		 * runner.
		 */
		struct pollfd fds[] = { *door < 0
						? pump_waits_for(&in)
						: (struct pollfd){ .fd = *door, .events = POLLIN },
					pump_waits_for(&out),
					{ .fd = LAUNCHER_FD_CONTROL, .events = POLLIN },
					{ .fd = watch ? watch->events.fd : -1, .events = POLLIN },
					{ .fd = cpu_requests(), .events = POLLIN } };
		int timeout_ms = watch ? image_watch_timeout(watch) : -1;

		if ((poll(fds, COUNT(fds), timeout_ms) < 0 && errno != EINTR) || fds[2].revents)
			return false;
		if (fds[4].revents)
			cpu_lend();
		if (watch)
			image_watch_step(watch, fds[3].revents);

		int closed = fds[1].revents ? pump_step(&out) : -1;

		if (closed >= 0)
			return closed == far;
		closed = fds[0].revents ? step_inward(&in, door, uid) : -1;
		if (closed == LAUNCHER_FD_STREAM)
			return false;
		/* The far side takes no more input, but its last words may still be on the way. */
		if (closed == far)
			in.from = in.to = -1;
	}
}
