#include "broker/sandbox/sweep.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/host.h"
#include "broker/sandbox/child.h"
#include "common/base/log.h"

#define RETRY_MS (10 * SECOND_MS)
#define INTERVAL_MS (10 * MINUTE_MS)
#define SWEEPER_TIMEOUT_MS (2 * MINUTE_MS)

static struct {
	struct event *timer; /* the sweeper's deadline, or the next round's start */
	struct link *link;
	pid_t pid;
	/*
	 * Place 0 is the host, and the rest are profiles. A round starts wherever the last
	 * stopped.
	 */
	size_t place, places_left;
	bool is_running, has_answered, wants_another, has_failed;
	struct error failure;
} sweep;

static void note_failure(const struct error *err)
{
	if (!sweep.has_failed)
		sweep.failure = *err;
	sweep.has_failed = true;
}

static int on_message(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	if (msg->type == MSG_PROGRESS) {
		if (broker.only_sweeps)
			printf("removed %s\n", msg->text);
		else
			log_line("removed a leftover: %s", msg->text);
		audit_swept(msg->text);
		host_account.counters[COUNTER_SWEPT]++;
		requests_answer_waiters(NULL, *msg);
		timer_set(sweep.timer, SWEEPER_TIMEOUT_MS);
	} else if (msg->type == MSG_ERROR) {
		error_set(err, ERR_UNAVAILABLE, "%s", msg->error.message);
		note_failure(err);
	}
	sweep.has_answered |= msg_ends_call(msg->type);
	return 0;
}

static void dismiss_sweeper(void)
{
	if (sweep.pid > 0) {
		kill(sweep.pid, SIGKILL);
		waitpid(sweep.pid, NULL, 0);
	}
	link_free(sweep.link);
	sweep.link = NULL;
	sweep.pid = 0;
}

static void go_on(void);

static void on_sweeper_gone(void *owner UNUSED, const struct error *why UNUSED)
{
	struct error err;

	error_set(&err, ERR_UNAVAILABLE, "the sweep did not finish");
	if (!sweep.has_answered)
		note_failure(&err);
	dismiss_sweeper();
	go_on();
}

static int start_sweeper(const struct profile *profile, struct error *err)
{
	static const struct link_handler handler = { on_message, on_sweeper_gone };
	AUTO_FD int control = child_connect(&sweep.link, &handler, NULL);
	char id[ID_LENGTH + 1];
	const struct msg order = {
		.type = MSG_LAUNCH,
		.launch = { .backend = profile ? profile->backend : BACKEND_LOCAL,
			    .id = id,
			    .socket = profile ? plan_socket(profile, profile->backend) : NULL,
			    .server_id = broker.server_id,
			    .pod.cluster = profile ? profile->pod.cluster : (struct cluster){ 0 },
			    .workspaces_dir = broker.workspaces_dir,
			    .temporary_dir = broker.temporary_dir },
	};

	host_random_id(id);
	if (control < 0)
		return error_sys(err, "start a sweep");
	if (link_try_send(sweep.link, &order, err) < 0 ||
	    (sweep.pid = child_spawn(order.launch.backend, "--sweep", control, -1, err)) < 0)
		return -1;
	sweep.has_answered = false;
	timer_set(sweep.timer, SWEEPER_TIMEOUT_MS);
	return 0;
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
	return streq(plan_socket(one, one->backend) ?: "",
		     plan_socket(other, other->backend) ?: "");
}

static bool is_first_on_its_engine(const struct profile *profile)
{
	for (const struct profile *other = broker.policy->profiles; other < profile; other++)
		if (share_engine(profile, other))
			return false;
	return backend_has_images(profile->backend);
}

static void finish_round(void)
{
	bool had_failed = host_account.counters[COUNTER_SWEEP_FAILING];

	if (sweep.has_failed && !had_failed)
		log_line("warning: cannot look for leftovers: %s", sweep.failure.message);
	host_account.counters[COUNTER_SWEEP_FAILING] = sweep.has_failed;
	requests_answer_waiters(NULL, sweep.has_failed ? msg_of_error(0, &sweep.failure)
						       : (struct msg){ .type = MSG_DONE });
	/* An engine that has just come back may still be working through what it was asked. */
	sweep.wants_another |= sweep.has_failed || had_failed;
	timer_set(sweep.timer, sweep.wants_another ? RETRY_MS : INTERVAL_MS);
	sweep.is_running = sweep.wants_another = sweep.has_failed = false;
	broker_check_stopped();
}

static void go_on(void)
{
	while (sweep.places_left) {
		size_t place = sweep.place++ % (broker.policy->profile_count + 1);
		const struct profile *profile = place ? &broker.policy->profiles[place - 1] : NULL;
		struct error err;

		sweep.places_left--;
		if (profile && !is_first_on_its_engine(profile))
			continue;
		if (start_sweeper(profile, &err) == 0)
			return;
		note_failure(&err);
		dismiss_sweeper();
	}
	finish_round();
}

void sweep_now(void)
{
	sweep.places_left = broker.policy->profile_count + 1;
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
	else if (!broker.is_stopping)
		sweep_now();
}

bool sweep_is_running(void)
{
	return sweep.is_running;
}

int sweep_init(struct error *err)
{
	return (sweep.timer = evtimer_new(broker.loop, on_timer, NULL)) ? 0 : error_no_memory(err);
}

void sweep_done(void)
{
	dismiss_sweeper();
	event_release(sweep.timer);
}
