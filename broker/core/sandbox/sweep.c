#include "broker/core/sandbox/sweep.h"

#include <stdio.h>

#include "broker/core/audit/line.h"
#include "broker/core/base/monitor.h"
#include "broker/policy/spec.h"
#include "common/base/log.h"

#define RETRY_MS (10 * SECOND_MS)
#define INTERVAL_MS (10 * MINUTE_MS)
#define SWEEPER_TIMEOUT_MS (2 * MINUTE_MS)

static struct {
	struct event *timer; /* the sweeper's deadline, or the next round's start */
	struct link *link;
	char id[ID_LENGTH + 1];
	/* Target 0 is the host, and the rest are profiles. A round starts where the last stopped.
	 */
	size_t target, targets_left;
	bool is_running, has_answered, wants_another;
	bool asks_engine, has_asked_engine, has_reached_engine; /* the last two, in this round */
	bool found_no_engine;
	struct error failure; /* the round's first; its message is empty if there is none */
} sweep;

struct waiters sweep_waiters;

static void note_failure(const char *why)
{
	if (!*sweep.failure.message)
		error_set(&sweep.failure, ERR_UNAVAILABLE, "%s", why);
}

static int on_message(void *owner UNUSED, const struct msg *msg, struct error *err UNUSED)
{
	struct line line;

	if (msg->type == MSG_PROGRESS) {
		if (core.server.mode == MODE_SWEEP)
			dprintf(STDOUT_FILENO, "removed %s\n", msg->text);
		else
			log_line("removed a leftover: %s", msg->text);
		line_begin(&line, "swept", &host_account, NULL);
		line_set_text(&line, "removed", msg->text);
		line_write(&line);
		host_account.counters[COUNTER_SWEPT]++;
		waiters_answer(&sweep_waiters, *msg);
		timer_set(sweep.timer, SWEEPER_TIMEOUT_MS);
	} else if (msg->type == MSG_ERROR) {
		note_failure(msg->error.message);
	}
	sweep.has_answered |= msg_ends_call(msg->type);
	sweep.has_reached_engine |=
		sweep.asks_engine && (msg->type != MSG_ERROR || msg->error.code != ERR_UNAVAILABLE);
	return 0;
}

static void go_on(void);

static void on_sweeper_gone(void *owner UNUSED, const struct error *why UNUSED)
{
	if (!sweep.has_answered)
		note_failure("the sweep did not finish");
	monitor_tell((struct msg){ .type = MSG_STOP, .sandbox = sweep.id });
	link_free(sweep.link);
	sweep.link = NULL;
	go_on();
}

static void on_monitor(void *owner UNUSED, const struct msg *msg)
{
	static const struct link_handler handler = { on_message, on_sweeper_gone, KIB };

	if (msg->type == MSG_LAUNCHER) {
		sweep.link = link_new(monitor_take_fd(), &handler, NULL);
		close(monitor_take_fd());
	}
	if (sweep.link) {
		timer_set(sweep.timer, SWEEPER_TIMEOUT_MS);
		return;
	}
	note_failure(msg->type == MSG_ERROR ? msg->error.message : "out of memory");
	on_sweeper_gone(NULL, NULL);
}

static int start_sweeper(const struct profile *profile, struct error *err)
{
	random_id(sweep.id);
	sweep.has_answered = false;
	sweep.has_asked_engine |= sweep.asks_engine = profile != NULL;
	timer_set(sweep.timer, UNLIMITED);
	return monitor_ask(
		(struct msg){ MSG_START_SWEEPER,
			      .start = { sweep.id, .profile = profile ? profile->name : "" } },
		on_monitor, NULL, err);
}

static bool share_engine(const struct profile *one, const struct profile *other)
{
	const struct cluster *ours = &one->pod.cluster, *theirs = &other->pod.cluster;

	if (one->backend != other->backend)
		return false;
	if (one->backend == BACKEND_KUBERNETES)
		return streq(ours->kubectl, theirs->kubectl) &&
		       streq(ours->kubeconfig, theirs->kubeconfig) &&
		       streq(ours->context, theirs->context) &&
		       streq(ours->namespace, theirs->namespace);
	return streq(spec_socket(core.policy, one, one->backend) ?: "",
		     spec_socket(core.policy, other, other->backend) ?: "");
}

static bool is_first_on_its_engine(const struct profile *profile)
{
	for (const struct profile *other = core.policy->profiles; other < profile; other++)
		if (share_engine(profile, other))
			return false;
	return backend_has_images(profile->backend);
}

static void finish_round(void)
{
	bool had_failed = host_account.counters[COUNTER_SWEEP_FAILING];
	bool has_failed = *sweep.failure.message;

	if (has_failed && !had_failed)
		log_line("warning: cannot look for leftovers: %s", sweep.failure.message);
	host_account.counters[COUNTER_SWEEP_FAILING] = has_failed;
	waiters_answer(&sweep_waiters, has_failed ? msg_of_error(0, &sweep.failure)
						  : (struct msg){ .type = MSG_DONE });
	/* An engine that has just come back may still be working through what it was asked. */
	timer_set(sweep.timer,
		  sweep.wants_another || has_failed || had_failed ? RETRY_MS : INTERVAL_MS);
	sweep.found_no_engine = sweep.has_asked_engine && !sweep.has_reached_engine;
	sweep.has_asked_engine = sweep.has_reached_engine = false;
	sweep.is_running = sweep.wants_another = false;
	*sweep.failure.message = '\0';
}

static void go_on(void)
{
	while (sweep.targets_left) {
		size_t target = sweep.target++ % (core.policy->profile_count + 1);
		const struct profile *profile = target ? &core.policy->profiles[target - 1] : NULL;
		struct error err;

		sweep.targets_left--;
		if (profile && !is_first_on_its_engine(profile))
			continue;
		if (start_sweeper(profile, &err) == 0)
			return;
		note_failure(err.message);
	}
	finish_round();
}

void sweep_now(void)
{
	sweep.targets_left = core.policy->profile_count + 1;
	if (!sweep.is_running)
		event_active(sweep.timer, EV_TIMEOUT, 0);
	sweep.is_running = true;
}

void sweep_soon(void)
{
	sweep.wants_another = true;
	sweep_now();
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	if (sweep.link)
		on_sweeper_gone(NULL, NULL);
	else if (sweep.is_running)
		go_on();
	else if (!core.is_stopping)
		sweep_now();
}

bool sweep_is_running(void)
{
	return sweep.is_running;
}

bool sweep_found_no_engine(void)
{
	return sweep.found_no_engine;
}

int sweep_init(struct error *err)
{
	return (sweep.timer = evtimer_new(loop, on_timer, NULL)) ? 0 : error_no_memory(err);
}
