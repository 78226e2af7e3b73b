#include "broker/launch/docker/watch.h"

#include "broker/launch/docker/pull.h"
#include "broker/launch/launcher.h"
#include "common/base/json.h"

/* Podman can be set to keep no events, and says nothing of it. */
#define LOOK_INTERVAL_MS (30 * SECOND_MS)

void image_watch_start(struct image_watch *watch, const struct engine *engine,
		       const struct launch *launch)
{
	const struct engine_request request = {
		.method = "GET",
		.path = "/events?filters=%7B%22type%22:%5B%22image%22%5D%7D",
		.interruptible = true
	};
	struct error leaves_the_interval;

	watch->engine = engine;
	watch->launch = launch;
	watch->look_ms = now_ms() + LOOK_INTERVAL_MS;
	if (engine_open(engine, request, &watch->events, &leaves_the_interval) < 0)
		engine_reply_done(&watch->events);
}

int image_watch_timeout(const struct image_watch *watch)
{
	uint64_t now = now_ms();

	return watch->engine ? (int)(watch->look_ms - MIN(watch->look_ms, now)) : -1;
}

/* An event's content is not needed, since the image is asked for its ID. */
void image_watch_step(struct image_watch *watch, bool has_event)
{
	AUTO_JSON json_t *image = NULL;
	char events[16 * KIB];
	struct error err;

	if (!has_event && image_watch_timeout(watch) != 0)
		return;
	if (has_event && read(watch->events.fd, events, sizeof(events)) <= 0)
		engine_reply_done(&watch->events);
	watch->look_ms = now_ms() + LOOK_INTERVAL_MS;
	/* An engine that cannot answer has said nothing, and is asked again later. */
	if (pull_inspect(watch->engine, watch->launch->image, &image, &err) != 404 &&
	    streq(json_text_or(image, "Id", watch->id), watch->id))
		return;
	launcher_outdated();
	image_watch_stop(watch);
}

void image_watch_stop(struct image_watch *watch)
{
	engine_reply_done(&watch->events);
	watch->engine = NULL;
}
