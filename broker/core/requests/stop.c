#include "broker/core/requests/stop.h"

#include "broker/core/requests/supervisor.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/sweep.h"
#include "common/base/log.h"

#define DRAIN_POLL_MS 20

/* For a background job to act on SIGTERM. */
#define TERMINATION_MS (5 * SECOND_MS)

static uint64_t drain_deadline_ms;
static bool has_signalled;

bool stop_is_done(void)
{
	return core.is_stopping && TAILQ_EMPTY(&sandboxes) && !sweep_is_running();
}

static void take_no_more(bool spares_ready)
{
	struct sandbox *sandbox;
	struct error cause;

	core.is_draining = true;
	supervisor_configure();
	core_refuse_as_stopping(&cause);
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (!spares_ready || !sandbox->was_ready)
			sandbox_end(sandbox, &cause);
}

void stop_now(void)
{
	/* There will be no later round for what the last one missed. */
	if (!core.is_stopping && host_account.counters[COUNTER_SWEEP_FAILING])
		sweep_now();
	core.is_stopping = true;
	take_no_more(false);
}

static bool has_work_to_finish(void)
{
	const struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (relay_has_work_to_finish(sandbox))
			return true;
	return false;
}

/* They may never end by themselves. It comes last, since another job may be using one. */
static void end_background_jobs(void)
{
	struct sandbox *sandbox;

	has_signalled = true;
	drain_deadline_ms = MIN(drain_deadline_ms, now_ms() + TERMINATION_MS);
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		relay_terminate_background(sandbox);
}

static void watch_drain(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	const struct timeval pause = { .tv_usec = DRAIN_POLL_MS * 1000L };

	if (!has_signalled && !has_work_to_finish())
		end_background_jobs();
	if (!host_account.counters[COUNTER_JOBS] || now_ms() >= drain_deadline_ms ||
	    event_base_once(loop, -1, EV_TIMEOUT, watch_drain, NULL, &pause) < 0)
		stop_now();
}

void stop_after_drain(void)
{
	take_no_more(true);
	drain_deadline_ms = now_ms() + core.policy->drain_ms;
	if (has_work_to_finish())
		log_line("stopping: running jobs get %s to finish; a second signal ends them now",
			 QUANTITY(UNIT_MS, core.policy->drain_ms));
	watch_drain(-1, 0, NULL);
}
