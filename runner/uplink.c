#include "runner/uplink.h"

#include "common/base/log.h"

struct channel uplink;

void uplink_send(const struct msg *msg)
{
	struct error err;

	if (channel_send(&uplink, msg, &err) < 0)
		uplink_abandon(&err);
}

void uplink_abandon(const struct error *err)
{
	/* Launchers keep the end of standard error, and quote it as the cause. */
	if (err->errnum != EPIPE)
		log_line("runner: %s", err->message);
	_exit(err->errnum == EPIPE ? 0 : EXIT_REFUSED);
}
