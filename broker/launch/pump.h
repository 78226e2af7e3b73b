/* Joins a connection to a runner, through an engine or through ssh, to the broker's stream. */
#pragma once

#include "broker/launch/docker/watch.h"
#include "broker/launch/launcher.h"

/* The engine puts an 8-byte header, with the stream and a length, before each piece of output. */
struct demuxer {
	bool is_bypassed; /* ssh has no such headers */
	uint8_t header[8];
	size_t header_size;
	uint32_t payload_left;
	bool was_greeted; /* by one byte, which says that the runner could not use the door */
	struct stderr_tail words;
};

/* Moves standard output's bytes to the front and returns how many; the rest joins `words`. */
size_t demuxer_feed(struct demuxer *demuxer, uint8_t *bytes, size_t size);

/*
 * Answers the door and closes it, or else relays. `early` came with the reply's headers. Returns
 * when either side has ended: true if that was the far one. `watch` may be NULL.
 */
bool pump_run(int far, struct slice early, int *door, uint64_t uid, struct demuxer *demuxer,
	      struct image_watch *watch);
