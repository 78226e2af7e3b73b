#include "broker/core/base/monitor.h"

#include "common/wire/limits.h"
#include "common/wire/link.h"
#include "common/wire/service.h"

/* By id. The first is for news. */
static struct call {
	monitor_listener *listener;
	void *owner;
} calls[BROKER_CALLS_MAX];

static struct link *monitor;

static int on_message(void *owner UNUSED, const struct msg *msg, struct error *err UNUSED)
{
	struct call call = calls[msg->id];

	if (msg->id)
		calls[msg->id].listener = NULL;
	call.listener(call.owner, msg);
	return 0;
}

static void on_failure(void *owner UNUSED, const struct error *err)
{
	service_exit(err->errnum == EPIPE ? 0 : -1, err);
}

int monitor_init(monitor_listener *on_news, struct error *err)
{
	static const struct link_handler handler = { on_message, on_failure, SIZE_MAX, INT_MAX };

	calls->listener = on_news;
	return (monitor = link_new(FD_CHANNEL, &handler, NULL)) ? 0 : error_no_memory(err);
}

int monitor_ask(struct msg request, monitor_listener *listener, void *owner, struct error *err)
{
	while (calls[request.id].listener)
		if (++request.id == COUNT(calls))
			return error_set(err, ERR_UNAVAILABLE, "the server is busy; try again");
	if (link_try_send(monitor, &request, err) < 0)
		return -1;
	calls[request.id] = (struct call){ listener, owner };
	return 0;
}

void monitor_tell(struct msg msg)
{
	link_send(monitor, &msg);
}

int monitor_take_fd(void)
{
	return link_take_fd(monitor);
}

void monitor_flush(void)
{
	link_flush(monitor, SECOND_MS);
}
