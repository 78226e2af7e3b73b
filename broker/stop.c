/* How a server ends: it drains, ends its sandboxes, and leaves the loop when they are gone. */
#include "broker/audit/audit.h"
#include "broker/front/supervisor.h"
#include "broker/sandbox/sweep.h"
#include "common/base/log.h"
#include "common/base/units.h"

#define DRAIN_POLL_MS 20

static uint64_t drain_deadline_ms;

void broker_check_stopped(void)
{
	if (broker.is_stopping && TAILQ_EMPTY(&sandboxes) && !sweep_is_running())
		broker.has_stopped = true;
}

int broker_refuse_as_stopping(struct error *err)
{
	error_set(err, ERR_UNAVAILABLE, "the server is stopping");
	err->retry_after_s = 1;
	return -1;
}

static void take_no_more(bool spares_ready)
{
	struct sandbox *sandbox;
	struct error cause;

	broker.is_draining = true;
	supervisor_configure();
	broker_refuse_as_stopping(&cause);
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (!spares_ready || !sandbox->was_ready)
			sandbox_end(sandbox, &cause);
}

void broker_stop(int exit_status)
{
	/* There will be no later round for what the last one missed. */
	if (!broker.is_stopping && host_account.counters[COUNTER_SWEEP_FAILING])
		sweep_now();
	broker.is_stopping = true;
	broker.exit_status = MAX(broker.exit_status, exit_status);
	take_no_more(false);
	broker_check_stopped();
}

static void watch_drain(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	const struct timeval pause = { .tv_usec = DRAIN_POLL_MS * 1000L };

	if (!host_account.counters[COUNTER_JOBS] || now_ms() >= drain_deadline_ms ||
	    event_base_once(broker.loop, -1, EV_TIMEOUT, watch_drain, NULL, &pause) < 0)
		broker_stop(0);
}

void broker_drain(void)
{
	if (broker.is_draining) {
		broker_stop(0);
		return;
	}
	take_no_more(true);
	drain_deadline_ms = now_ms() + broker.policy->drain_ms;
	if (host_account.counters[COUNTER_JOBS])
		log_line("stopping: running jobs get %s to finish; a second signal ends them now",
			 QUANTITY(UNIT_MS, broker.policy->drain_ms));
	watch_drain(-1, 0, NULL);
}
