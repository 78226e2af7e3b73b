/* Joins a container's attached connection to the broker's stream. */
#pragma once

#include "broker/launch/launcher.h"

/* The engine puts an 8-byte header, with the stream and a length, before each piece of output. */
struct demuxer {
	uint8_t header[8];
	size_t header_size;
	uint32_t payload_left;
	struct last_words words;
};

/* Moves standard output's bytes to the front and returns how many; the rest joins `words`. */
size_t demuxer_feed(struct demuxer *demuxer, uint8_t *bytes, size_t size);

/* `early` came with the reply's headers. Returns true if the container's side ended first. */
bool attach_relay(int engine_fd, struct slice early, struct demuxer *demuxer);
