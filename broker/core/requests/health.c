#include "broker/core/requests/health.h"

#include "broker/core/audit/line.h"
#include "broker/core/sandbox/sweep.h"

/* However often it is asked, an engine or a failing log is tried only this often. */
#define TRY_INTERVAL_MS (5 * SECOND_MS)

/* Past either bound, a request gets what is known so far. */
#define WAITERS_MAX 16
#define WAIT_MAX_MS (2 * SECOND_MS)
#define POLL_MS 10

static struct waiters waiters;
static struct event *timer;
static uint64_t next_try_ms, wait_until_ms;

static bool is_log_failing(void)
{
	return core.server.keeps_state && (store_status.is_log_failing || store_status.is_stalled);
}

static bool needs_engine(void)
{
	for (size_t i = 0; i < core.policy->profile_count; i++)
		if (!backend_has_images(core.policy->profiles[i].backend))
			return false;
	return core.server.mode == MODE_SERVE;
}

static struct msg verdict(void)
{
	static const struct error stopping = { ERR_UNAVAILABLE,
					       .message = "the server is stopping" };
	static const struct error unable = { ERR_UNAVAILABLE,
					     .message = "the server cannot take work" };

	if (core.is_draining)
		return msg_of_error(0, &stopping);
	if (core.is_leaving || is_log_failing() || (needs_engine() && sweep_found_no_engine()))
		return msg_of_error(0, &unable);
	return (struct msg){ .type = MSG_DONE };
}

static bool is_trying(void)
{
	return now_ms() < wait_until_ms && !core.is_draining &&
	       (is_log_failing() ? store_is_behind() : needs_engine() && sweep_is_running());
}

/* With no work coming, nothing else would find that the log is back, or that an engine is not. */
static void try_again(void)
{
	next_try_ms = now_ms() + TRY_INTERVAL_MS;
	wait_until_ms = now_ms() + WAIT_MAX_MS;
	if (store_status.is_log_failing)
		lines_settle(AUDIT_PLAIN);
	if (needs_engine() && !sweep_is_running())
		sweep_now();
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	if (is_trying())
		timer_set(timer, POLL_MS);
	else
		waiters_answer(&waiters, verdict());
}

void health_take(const struct msg *msg)
{
	struct request *request =
		request_begin(msg->id, &(struct caller){ .account = &host_account });
	const struct waiter *waiter;
	size_t count = 0;

	if (now_ms() >= next_try_ms && !core.is_draining && (is_log_failing() || needs_engine()))
		try_again();
	LIST_FOREACH(waiter, &waiters, entry)
		count++;
	if (!is_trying() || count == WAITERS_MAX) {
		request_answer(request, verdict());
		return;
	}
	request_keep_open(request, REQUEST_PENDING, &waiters);
	if (!count)
		timer_set(timer, POLL_MS);
}

int health_init(struct error *err)
{
	return (timer = evtimer_new(loop, on_timer, NULL)) ? 0 : error_no_memory(err);
}
