/* Joins a connection to a runner, through an engine or through ssh, to the core's stream. */
#pragma once

#include "broker/launch/launcher.h"

/* The engine puts an 8-byte header, with the stream and a length, before each piece of output. */
struct demuxer {
	bool is_bypassed; /* ssh has no such headers */
	uint8_t header[8];
	size_t header_size;
	uint32_t payload_left;
	bool was_greeted; /* by one byte, which says that the runner could not use the handoff */
	struct stderr_tail tail;
};

/* Moves standard output's bytes to the front and returns how many; the rest joins `tail`. */
size_t demuxer_feed(struct demuxer *demuxer, uint8_t *bytes, size_t size);

/* Returns as relay_step() does. */
enum wait_result relay_start(int far, struct demuxer *demuxer);

/*
 * Waits once, and moves what it can. It fills in the first RELAY_FDS of `fds`. WAIT_READY to go on,
 * WAIT_ENDED when the far side has, and WAIT_STOPPED when the monitor or the core has.
 */
#define RELAY_FDS 2
enum wait_result relay_step(struct pollfd *fds, size_t count, uint64_t deadline_ms,
			    bool takes_input);
