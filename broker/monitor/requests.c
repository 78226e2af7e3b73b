/*
 * Runs as root, and distrusts the core. No request holds a path, a program or an engine's option.
 * Each names things in the policy, and the monitor looks them up in its own copy.
 */
#include "broker/monitor/requests.h"

#include "broker/monitor/launchers.h"
#include "broker/monitor/monitor.h"
#include "broker/monitor/persons.h"
#include "broker/monitor/reload.h"
#include "broker/monitor/restart.h"
#include "broker/monitor/services.h"

unsigned unanswered_pings;

static int note_pong(const struct msg *request UNUSED, struct error *err UNUSED)
{
	unanswered_pings = 0;
	return 0;
}

static int note_ready(const struct msg *request UNUSED, struct error *err UNUSED)
{
	server.has_served = true;
	return 0;
}

#define ANY_MODE (1 << MODE_SERVE | 1 << MODE_PRIVATE | 1 << MODE_SWEEP)
#define SERVING (1 << MODE_SERVE | 1 << MODE_PRIVATE)

/* A handler's error is the request's answer. A missing row permits nothing. */
static const struct rule {
	unsigned modes;
	int (*handle)(const struct msg *request, struct error *err);
} rules[MSG_COUNT] = {
	[MSG_START] = { SERVING, launchers_start },                       /* LAUNCHER */
	[MSG_START_SWEEPER] = { ANY_MODE, launchers_start_sweeper },      /* LAUNCHER */
	[MSG_START_COPIER] = { 1 << MODE_SERVE, launchers_start_copier }, /* LAUNCHER */
	[MSG_STOP] = { ANY_MODE, launchers_stop },
	[MSG_LEND_CPU] = { SERVING, launchers_lend_cpu },
	[MSG_PUBLISH] = { SERVING, launchers_publish }, /* PUBLISHED */
	[MSG_WITHDRAW] = { SERVING, launchers_withdraw },
	[MSG_LOOK_UP_USER] = { 1 << MODE_SERVE, persons_look_up }, /* PERSON */
	[MSG_START_PROXY] = { SERVING, proxy_start },              /* DONE, with its channel */
	[MSG_KILL_SUPERVISOR] = { SERVING, supervisor_kill },
	[MSG_REREAD] = { SERVING, reload_request },           /* DONE, and later RELOAD */
	[MSG_RESTART] = { 1 << MODE_SERVE, restart_request }, /* DONE */
	[MSG_READY] = { ANY_MODE, note_ready },
	[MSG_PONG] = { ANY_MODE, note_pong },
};

int requests_receive(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	const struct rule *rule = &rules[msg->type];
	struct error refusal;

	if (!(rule->modes >> server.mode & 1))
		return error_set(err, ERR_INVALID, "it sent %s out of turn", msg_name(msg->type));
	if (rule->handle(msg, &refusal) < 0)
		monitor_answer(msg->id, msg_of_error(0, &refusal));
	return 0;
}
