/* Joins a container's attached connection to the broker's stream. */
#pragma once

#include "broker/launch/launcher.h"

/* The engine puts an 8-byte header, with the stream and a length, before each piece of output. */
struct demuxer {
	uint8_t header[8];
	size_t header_size;
	uint32_t payload_left;
	bool was_greeted; /* by one byte, which says that the runner could not use the door */
	struct last_words words;
};

/* Moves standard output's bytes to the front and returns how many; the rest joins `words`. */
size_t demuxer_feed(struct demuxer *demuxer, uint8_t *bytes, size_t size);

/*
 * Answers the door and closes it, or else relays. `early` came with the reply's headers. Returns
 * when either side has ended: true if that was the container's.
 */
bool attach_relay(int engine_fd, struct slice early, int *door, uint64_t uid,
		  struct demuxer *demuxer);
