/* Runs in the broker. Trusts the launcher, which is our own code, and never the runner. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/front/startup.h"
#include "broker/net/tunnels.h"
#include "broker/sandbox/child.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/judge.h"
#include "broker/sandbox/names.h"
#include "broker/sandbox/pool.h"
#include "broker/sandbox/queue.h"
#include "broker/sandbox/relay.h"
#include "broker/sandbox/spare.h"
#include "broker/sandbox/sweep.h"
#include "broker/workspace/keeping.h"
#include "common/base/log.h"
#include "common/base/units.h"

/* How long a sandbox may stay in each state. A pull's progress renews the first. */
static const uint64_t timeout_ms[] = {
	[SANDBOX_LAUNCHING] = 3 * MINUTE_MS, [SANDBOX_ATTESTING] = 90 * SECOND_MS,
	[SANDBOX_READY] = UNLIMITED,         [SANDBOX_LOST] = 5 * SECOND_MS,
	[SANDBOX_ENDING] = 2 * MINUTE_MS,
};

#define RESET_TIMEOUT_MS (10 * SECOND_MS)
#define LATE_MS UINT64_C(100)

/* Unlike adding a timer, this cannot fail. */
void sandbox_look_again(struct sandbox *sandbox)
{
	event_active(sandbox->timer, EV_TIMEOUT, 0);
}

static void enter(struct sandbox *sandbox, enum sandbox_state state)
{
	sandbox_set_state(sandbox, state);
	sandbox->deadline_ms = now_ms() + (state == SANDBOX_QUEUED ? broker.policy->max_wait_ms
								   : timeout_ms[state]);
	sandbox_look_again(sandbox);
}

/* Whoever waited for a spare's reset now asks again, whatever came of it. */
static void end_waiting(struct sandbox *spare)
{
	requests_answer_waiters(spare, (struct msg){ .type = MSG_DONE });
	spare->awaited_until_ms = UNLIMITED;
}

/* All that its tenant sees of its end. */
static void take_from_tenant(struct sandbox *sandbox, const struct error *cause)
{
	if (sandbox->was_ready)
		departed_record(sandbox, cause);
	else if (cause->code != ERR_CONFLICT)
		account_count(sandbox->account, COUNTER_REFUSED + cause->code, 1);
	requests_answer_waiters(sandbox, sandbox->was_ready ? (struct msg){ .type = MSG_DONE }
							    : msg_of_error(0, cause));
	startup_settle(sandbox, cause);
	requests_fail(sandbox->creator, cause);
	sandbox->creator = NO_CLIENT;
	relay_lose_all(sandbox, cause);
	network_free(sandbox);
	audit_end(sandbox, cause);
	keeping_end(sandbox);
}

void sandbox_end(struct sandbox *sandbox, const struct error *cause)
{
	if (sandbox->state == SANDBOX_ENDING)
		return;
	enter(sandbox, SANDBOX_ENDING);
	queue_wake();
	pool_wake();
	if (sandbox_is_spare(sandbox))
		end_waiting(sandbox);
	else
		take_from_tenant(sandbox, cause);
	link_free(sandbox->runner);
	sandbox->runner = NULL;
	link_send(sandbox->launcher, &(struct msg){ .type = MSG_CANCEL });
}

void sandbox_finish(struct sandbox *sandbox, enum job_status status)
{
	struct error cause;

	error_set(&cause, ERR_CONFLICT, "the sandbox's one job has ended");
	if (!spare_may_keep(sandbox, status)) {
		sandbox_end(sandbox, &cause);
		return;
	}
	enter(sandbox, SANDBOX_ATTESTING);
	sandbox->deadline_ms = now_ms() + RESET_TIMEOUT_MS;
	take_from_tenant(sandbox, &cause);
	spare_keep(sandbox);
	queue_wake();
	link_send(sandbox->runner, &(struct msg){ .type = MSG_RESET });
}

/* For an end that nobody asked for, which an administrator may want to know of. */
static void fail(struct sandbox *sandbox, const struct error *cause)
{
	if (sandbox->state == SANDBOX_ENDING)
		return;
	if (sandbox_is_pooled(sandbox))
		pool_note_failure(sandbox->plan.config.profile, cause);
	else if (!broker.is_private && !sandbox->holds_up_start)
		log_line("sandbox %s of tenant %s: %s", sandbox->plan.id,
			 (sandbox->kept_for ?: sandbox->account)->name, cause->message);
	sandbox_end(sandbox, cause);
}

static void name_unenforced(const struct sandbox *sandbox, const struct attestation *found,
			    uint64_t unenforced, struct error *err)
{
	const char *why = sandbox->limit_hint;
	bool is_pod = sandbox->plan.config.backend == BACKEND_KUBERNETES;

	if (backend_uses_bubblewrap(sandbox->plan.config.backend) && *broker.cgroup_problem.message)
		why = broker.cgroup_problem.message;
	if (unenforced == 1 << LIMIT_DISK && !is_pod)
		why = "only a server under root can limit space on disk";
	error_set(err, ERR_UNAVAILABLE, "this %s cannot limit", is_pod ? "cluster" : "host");
	for (size_t limit = 0, named = 0; limit < LIMIT_COUNT; limit++)
		if (unenforced >> limit & 1)
			error_append(err, "%s %s", named++ ? "," : "", limit_names[limit]);
	if (why && *why)
		error_append(err, " (%s)", why);
	if (unenforced >> LIMIT_DISK & 1 && is_pod)
		error_append(err, " (`disk` is %s, and the workspace's file system has about %s)",
			     QUANTITY(UNIT_BYTES, sandbox->plan.config.limits.disk),
			     QUANTITY(UNIT_BYTES, found->limits.disk / MIB * MIB));
	if (unenforced >> LIMIT_NETWORK & 1)
		verify_explain_network(&sandbox->plan, found, err);
}

static int attest(struct sandbox *sandbox, const struct attestation *found, struct error *err)
{
	static uint64_t warned_of;
	uint64_t unenforced = verify_limits(&sandbox->plan, found) | sandbox->unenforced;
	uint64_t refused = unenforced & ~sandbox->plan.config.waived;

	if (verify_isolation(&sandbox->plan, found, err) < 0)
		return -1;
	if (refused) {
		name_unenforced(sandbox, found, refused, err);
		if (refused == 1 << LIMIT_NETWORK && found->has_socket_filter)
			return error_append(err,
					    "; nothing was run. `loopback: tcp` needs no proof");
		return error_append(
			err, "; nothing was run. To run without the limit, do not ask for it, "
			     "and in a policy list it in allow_unenforced");
	}
	if (unenforced & ~warned_of) {
		warned_of |= unenforced;
		name_unenforced(sandbox, found, unenforced, err);
		log_line(
			"warning: %s%s", err->message,
			unenforced >> LIMIT_MEMORY & 1
				? "; Cordon measures memory instead, which a job can briefly outrun"
				: "");
	}
	sandbox->unenforced = unenforced;
	return 0;
}

void sandbox_commission(struct sandbox *sandbox)
{
	audit_ready(sandbox, sandbox->unenforced);
	account_count(sandbox->account, COUNTER_CREATED, 1);
	sandbox->was_ready = true;
	keeping_on_ready(sandbox);
	if (*sandbox->name && !backend_is_attached(sandbox->plan.config.backend))
		names_add(sandbox->account, sandbox->name);
}

void sandbox_announce(struct sandbox *sandbox)
{
	requests_answer(sandbox->creator, sandbox_describe(sandbox));
	requests_answer(sandbox->creator, (struct msg){ .type = MSG_DONE });
	sandbox->creator = NO_CLIENT;
	requests_answer_waiters(sandbox, (struct msg){ .type = MSG_DONE });
	startup_settle(sandbox, NULL);
}

static void on_attest(struct sandbox *sandbox, const struct attestation *found)
{
	struct error err;

	if (attest(sandbox, found, &err) < 0) {
		fail(sandbox, &err);
		return;
	}
	enter(sandbox, SANDBOX_READY);
	sandbox->used_ms = sandbox->pinged_ms = now_ms();
	if (sandbox_is_pooled(sandbox))
		pool_note_success(sandbox->plan.config.profile);
	if (sandbox_is_spare(sandbox)) {
		end_waiting(sandbox);
		queue_wake();
		return;
	}
	sandbox_commission(sandbox);
	sandbox_announce(sandbox);
}

/* A job can cause this at will, so the log gets only a sample. */
static void on_unclean(struct sandbox *sandbox, const char *why)
{
	static uint64_t quiet_until_ms;
	struct error cause;

	error_set(&cause, ERR_CONFLICT, "%.200s", why);
	if (now_ms() >= quiet_until_ms) {
		quiet_until_ms = now_ms() + MINUTE_MS;
		log_line("a sandbox of profile %s is not used again: %s",
			 sandbox->plan.config.profile->name, cause.message);
	}
	sandbox_end(sandbox, &cause);
}

static int on_runner_message(void *owner, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = owner;

	if (msg->id >= FIRST_OUTWARD_ID)
		return tunnels_from_runner(sandbox, msg, err);
	if (msg->type == MSG_ATTEST && sandbox->state == SANDBOX_ATTESTING)
		on_attest(sandbox, &msg->attest);
	else if (msg->type == MSG_ERROR && sandbox->state == SANDBOX_ATTESTING && sandbox->kept_for)
		on_unclean(sandbox, msg->error.message);
	else if (msg->type == MSG_PONG && sandbox->awaits_pong)
		sandbox->awaits_pong = false;
	else
		return relay_from_runner(sandbox, msg, err);
	return 0;
}

static void on_runner_failure(void *owner, const struct error *err)
{
	struct sandbox *sandbox = owner;
	struct error cause;

	link_free(sandbox->runner);
	sandbox->runner = NULL;
	if (err->errnum == EPIPE) {
		enter(sandbox, SANDBOX_LOST);
		return;
	}
	error_set(&cause, ERR_UNAVAILABLE, "the sandbox's runner broke the protocol: %s",
		  err->message);
	fail(sandbox, &cause);
}

static int on_launched(struct sandbox *sandbox, const struct msg *msg, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct msg setup = { .type = MSG_SETUP };

	sandbox->limit_hint = strdup(msg->launched.limit_hint);
	sandbox->unenforced = msg->launched.unenforced;
	snprintf(sandbox->image_id, sizeof(sandbox->image_id), "%s", msg->launched.image_id);
	enter(sandbox, SANDBOX_ATTESTING);
	if (plan_setup(&sandbox->plan, &arena, &setup.setup, err) < 0)
		return -1;
	setup.setup.has_time = sandbox_is_spare(sandbox);
	return link_try_send(sandbox->runner, &setup, err);
}

static int on_launcher_message(void *owner, const struct msg *msg, struct error *err UNUSED)
{
	struct sandbox *sandbox = owner;
	struct error cause;

	if (msg->type == MSG_ERROR) {
		error_set(&cause, (enum error_code)msg->error.code, "%s", msg->error.message);
		cause.retry_after_s = msg->error.retry_after_s;
		fail(sandbox, &cause);
	} else if (msg->type == MSG_DONE) {
		sandbox->is_cleared = true;
	} else if (msg->type == MSG_OUTDATED) {
		sandbox->is_outdated = true;
		if (sandbox_is_spare(sandbox))
			sandbox_end(sandbox, &(struct error){ .message = "its image has changed" });
	} else if (msg->type == MSG_PROGRESS && sandbox->state == SANDBOX_LAUNCHING) {
		enter(sandbox, SANDBOX_LAUNCHING);
		requests_answer(sandbox->creator, *msg);
		if (sandbox->creator == NO_CLIENT)
			log_line("%s", msg->text);
	} else if (msg->type == MSG_LAUNCHED && sandbox->state == SANDBOX_LAUNCHING) {
		if (on_launched(sandbox, msg, &cause) < 0)
			fail(sandbox, &cause);
	}
	return 0;
}

/* A launcher's channel closes when it exits, and it exits when the sandbox is gone. */
static void on_launcher_gone(void *owner, const struct error *err UNUSED)
{
	struct sandbox *sandbox = owner;
	struct msg outcome = { .type = MSG_DONE };
	struct error cause;

	if (sandbox->launcher_pid) {
		kill(sandbox->launcher_pid, SIGKILL);
		waitpid(sandbox->launcher_pid, NULL, 0);
	}
	error_set(&cause, ERR_UNAVAILABLE, "the sandbox's launcher died");
	fail(sandbox, &cause);
	if (!sandbox->is_cleared && sandbox->launcher_pid) {
		error_set(&cause, ERR_UNAVAILABLE,
			  "the sandbox has ended, but its removal is not confirmed; the server "
			  "will keep trying");
		outcome = msg_of_error(0, &cause);
		sweep_soon();
	}
	requests_answer(sandbox->remover, outcome);
	requests_answer_waiters(sandbox, outcome);
	sandbox_free(sandbox);
	broker_check_stopped();
}

/* Has the launcher give a late runner some CPU. Returns when to look again. */
static uint64_t help_if_late(const struct sandbox *sandbox, uint64_t now)
{
	uint64_t due_ms = relay_first_due_ms(sandbox);

	if (sandbox->awaits_pong)
		due_ms = MIN(due_ms, sandbox->pinged_ms + PING_INTERVAL_MS);
	if (now < due_ms + LATE_MS)
		return due_ms + LATE_MS;
	kill(sandbox->launcher_pid, SIGNAL_RUNNER_IS_LATE);
	return now + MAX(2 * LATE_MS, (now - due_ms) / 4);
}

/* Checks a ready sandbox. Returns when to look again, or 0 after ending it. */
static uint64_t watch_ready(struct sandbox *sandbox, uint64_t now)
{
	uint64_t idle_ms = sandbox->plan.config.idle_ms;
	struct error cause;

	if (relay_is_busy(sandbox))
		sandbox->used_ms = now;
	if (now >= sandbox->used_ms + idle_ms) {
		error_set(&cause, ERR_UNAVAILABLE, "the sandbox was idle");
		sandbox_end(sandbox, &cause);
		return 0;
	}
	if (relay_is_overdue(sandbox, now) ||
	    (sandbox->awaits_pong && now >= sandbox->pinged_ms + SILENCE_MAX_MS)) {
		error_set(&cause, ERR_UNAVAILABLE, "the sandbox's runner missed a deadline");
		fail(sandbox, &cause);
		return 0;
	}
	if (!sandbox->awaits_pong && now >= sandbox->pinged_ms + PING_INTERVAL_MS / 2) {
		link_send(sandbox->runner, &(struct msg){ .type = MSG_PING });
		sandbox->awaits_pong = true;
		sandbox->pinged_ms = now;
	}

	uint64_t next = help_if_late(sandbox, now);

	return MIN(next, MIN(now + PING_INTERVAL_MS, sandbox->used_ms + idle_ms));
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct sandbox *sandbox = context;
	uint64_t lifetime_ms = sandbox->plan.config.lifetime_ms;
	uint64_t now = now_ms(), expiry = sandbox->created_ms + lifetime_ms;
	uint64_t next = sandbox->deadline_ms;
	struct error cause;

	if (sandbox->awaited_until_ms && now >= sandbox->awaited_until_ms)
		end_waiting(sandbox);
	if (sandbox->state == SANDBOX_ENDING) {
		if (now >= next || !sandbox->launcher_pid)
			on_launcher_gone(sandbox, NULL);
		else
			timer_set(sandbox->timer, next - now);
	} else if (sandbox->state == SANDBOX_QUEUED && now < next) {
		timer_set(sandbox->timer, next - now);
	} else if (sandbox->state == SANDBOX_QUEUED) {
		queue_explain_timeout(sandbox, &cause);
		sandbox_end(sandbox, &cause);
	} else if (now >= expiry) {
		error_set(&cause, ERR_CONFLICT, "the sandbox reached the end of its lifetime, %s",
			  QUANTITY(UNIT_MS, lifetime_ms));
		sandbox_end(sandbox, &cause);
	} else if (now >= next) {
		error_set(&cause, ERR_UNAVAILABLE, "the sandbox %s",
			  sandbox->state == SANDBOX_LOST ? "went away" : "did not start in time");
		fail(sandbox, &cause);
	} else if (sandbox->state != SANDBOX_READY || (next = watch_ready(sandbox, now))) {
		next = MIN(next, sandbox->awaited_until_ms ?: UNLIMITED);
		timer_set(sandbox->timer, MIN(next, expiry) - now);
	}
}

int sandbox_start_timer(struct sandbox *sandbox, struct error *err)
{
	if (!(sandbox->timer = evtimer_new(broker.loop, on_timer, sandbox)))
		return error_no_memory(err);
	enter(sandbox, SANDBOX_QUEUED);
	return 0;
}

int sandbox_launch(struct sandbox *sandbox, struct error *err)
{
	static const struct link_handler to_launcher = { on_launcher_message, on_launcher_gone };
	static const struct link_handler to_runner = { on_runner_message, on_runner_failure };
	AUTO_FD int control = child_connect(&sandbox->launcher, &to_launcher, sandbox);
	AUTO_FD int stream = child_connect(&sandbox->runner, &to_runner, sandbox);
	AUTO_ARENA struct arena arena = { 0 };
	struct msg order = { .type = MSG_LAUNCH };

	if (control < 0 || stream < 0)
		return error_sys(err, "start a launcher");
	if (keeping_before_launch(sandbox, err) < 0 ||
	    plan_launch(&sandbox->plan, &arena, &order.launch, err) < 0 ||
	    link_try_send(sandbox->launcher, &order, err) < 0)
		return -1;

	pid_t pid = child_spawn(order.launch.backend, "--launch", control, stream, err);

	if (pid < 0)
		return -1;
	sandbox->launcher_pid = pid;
	/* Time in the queue is not taken from its lifetime. */
	sandbox->created_ms = now_ms();
	sandbox->created_unix_ms = clock_ms(CLOCK_REALTIME);
	enter(sandbox, SANDBOX_LAUNCHING);
	return 0;
}
