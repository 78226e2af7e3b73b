/* Tells the broker when an image's name no longer stands for the ID that a spare was made from. */
#pragma once

#include "broker/launch/docker/engine.h"

struct image_watch {
	const struct engine *engine; /* NULL while nothing is watched */
	const struct launch *launch;
	struct engine_reply events;
	char id[80];
	uint64_t look_ms; /* when to look though no event has come */
};

/* To be called before the image is inspected, so that no change falls between; then set `id`. */
void image_watch_start(struct image_watch *watch, const struct engine *engine,
		       const struct launch *launch);

/* How long to wait for `events.fd`, as poll() takes it. */
int image_watch_timeout(const struct image_watch *watch);

/* After that wait. */
void image_watch_step(struct image_watch *watch, bool has_event);

void image_watch_stop(struct image_watch *watch);
