/* Runs in the core. Trusts the launcher, which is our own code, and never the runner. */
#include "broker/core/sandbox/lifecycle.h"

#include <stdio.h>

#include "broker/core/base/monitor.h"
#include "broker/core/net/network.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/keeping.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/saved.h"
#include "broker/core/sandbox/spare.h"
#include "broker/core/sandbox/starters.h"
#include "broker/core/sandbox/sweep.h"
#include "broker/core/sandbox/tombstone.h"
#include "broker/core/sandbox/verify.h"
#include "common/base/log.h"

#define RUNNER_QUEUE_MAX                                                                           \
	(RUNNER_CALLS_MAX * (WINDOW_SIZE + FRAME_MAX) + TUNNELS_MAX * WINDOW_SIZE / NARROWING)

void (*lifecycle_observer)(struct sandbox *sandbox, const struct error *cause);

/* How long a sandbox may stay in each state. A pull's progress renews the first. */
static const uint64_t timeout_ms[] = {
	[SANDBOX_QUEUED] = UNLIMITED,         [SANDBOX_LAUNCHING] = 3 * MINUTE_MS,
	[SANDBOX_ATTESTING] = 90 * SECOND_MS, [SANDBOX_READY] = UNLIMITED,
	[SANDBOX_LOST] = 5 * SECOND_MS,       [SANDBOX_ENDING] = 2 * MINUTE_MS,
};

#define RESET_TIMEOUT_MS (10 * SECOND_MS)
#define LATE_MS UINT64_C(100)

static void enter(struct sandbox *sandbox, enum sandbox_state state)
{
	sandbox_set_state(sandbox, state);
	sandbox->deadline_ms = now_ms() + timeout_ms[state];
	sandbox_look_again(sandbox);
}

/* Whoever waited for a spare's reset now asks again, whatever came of it. */
static void end_waiting(struct sandbox *spare)
{
	waiters_answer(&spare->sharers, (struct msg){ .type = MSG_DONE });
	spare->awaited_until_ms = UNLIMITED;
}

/* All that its tenant sees of its end. */
static void take_from_tenant(struct sandbox *sandbox, const struct error *cause)
{
	if (sandbox->was_ready)
		tombstone_record(sandbox, cause);
	else if (cause->code != ERR_CONFLICT)
		account_count(sandbox->account, COUNTER_REFUSED + cause->code, 1);
	waiters_answer(&sandbox->sharers, sandbox->was_ready ? (struct msg){ .type = MSG_DONE }
							     : msg_of_error(0, cause));
	waiters_answer(&sandbox->creator, msg_of_error(0, cause));
	store_cancel(&sandbox->wait);
	saved_end(sandbox);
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

	if (sandbox_is_spare(sandbox))
		end_waiting(sandbox);
	else
		take_from_tenant(sandbox, cause);
	link_free(sandbox->runner);
	sandbox->runner = NULL;
	fd_close(&sandbox->stream);
	if (sandbox->launcher || sandbox->awaits_monitor)
		monitor_tell((struct msg){ .type = MSG_STOP, .sandbox = sandbox->launcher_id });
	lifecycle_observer(sandbox, cause);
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
	link_send(sandbox->runner, &(struct msg){ .type = MSG_RESET });
	lifecycle_observer(sandbox, &cause);
}

/* For an end that nobody asked for, which an administrator may want to know of. */
static void fail(struct sandbox *sandbox, const struct error *cause)
{
	if (sandbox->state == SANDBOX_ENDING)
		return;
	sandbox->has_failed = true;
	if (!sandbox_is_pooled(sandbox) && core.server.mode != MODE_PRIVATE &&
	    !sandbox->holds_up_start)
		log_line("sandbox %s of tenant %s: %s", sandbox->id,
			 (sandbox->kept_for ?: sandbox->account)->name, cause->message);
	sandbox_end(sandbox, cause);
}

static void name_unenforced(const struct sandbox *sandbox, const struct attestation *found,
			    uint64_t unenforced, struct error *err)
{
	const char *why = sandbox->limit_hint;
	bool is_pod = sandbox->config.backend == BACKEND_KUBERNETES;

	if (backend_uses_bubblewrap(sandbox->config.backend) && *core.server.cgroup_problem)
		why = core.server.cgroup_problem;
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
			     QUANTITY(UNIT_BYTES, sandbox->config.limits.disk),
			     QUANTITY(UNIT_BYTES, found->limits.disk / MIB * MIB));
	if (unenforced >> LIMIT_NETWORK & 1)
		verify_explain_network(sandbox, found, err);
}

static int attest(struct sandbox *sandbox, const struct attestation *found, struct error *err)
{
	static uint64_t warned_of;
	uint64_t unenforced = verify_limits(sandbox, found) | sandbox->unenforced;
	uint64_t refused = unenforced & ~sandbox->config.waived;

	if (verify_isolation(sandbox, found, err) < 0)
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

void sandbox_announce(struct sandbox *sandbox)
{
	waiters_answer(&sandbox->creator, sandbox_describe(sandbox));
	waiters_answer(&sandbox->creator, (struct msg){ .type = MSG_DONE });
	waiters_answer(&sandbox->sharers, (struct msg){ .type = MSG_DONE });
}

/* The first job's line is behind this one, so the notice is in time for it. */
static void on_named(void *owner, struct store_outcome outcome)
{
	struct sandbox *sandbox = owner;

	if (outcome.was_named && sandbox->is_for_tools && !sandbox->notice)
		sandbox->notice = strdup("the server was restarted, or it ended long ago, so this "
					 "one has the default profile");
}

static void note_name(struct sandbox *sandbox)
{
	uint8_t hash[NAME_HASH_SIZE];
	char text[PATH_MAX];

	path_format(text, "%s %s %s", sandbox->account->name, sandbox->name, core.server.address);
	crypto_generichash(hash, sizeof(hash), (const uint8_t *)text, strlen(text), NULL, 0);
	if (store_send(&(struct msg){ MSG_NAME, .bytes = { hash, sizeof(hash) } }, &sandbox->wait))
		store_await(&sandbox->wait, on_named, sandbox);
}

static void become_ready(struct sandbox *sandbox)
{
	enter(sandbox, SANDBOX_READY);
	sandbox->used_ms = now_ms();
	if (!sandbox_is_spare(sandbox)) {
		audit_ready(sandbox);
		account_count(sandbox->account, COUNTER_CREATED, 1);
		sandbox->was_ready = true;
		keeping_on_ready(sandbox);
		if (*sandbox->name && !backend_is_attached(sandbox->config.backend))
			note_name(sandbox);
		if (!sandbox->is_one_shot)
			saved_begin(sandbox);
	}
	sandbox_announce(sandbox);
	lifecycle_observer(sandbox, NULL);
}

static void on_attest(struct sandbox *sandbox, const struct attestation *found)
{
	struct error err;

	if (attest(sandbox, found, &err) < 0) {
		fail(sandbox, &err);
		return;
	}
	if (sandbox_is_spare(sandbox))
		end_waiting(sandbox);
	sandbox->pinged_ms = now_ms();
	become_ready(sandbox);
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
			 sandbox->config.profile->name, cause.message);
	}
	sandbox_end(sandbox, &cause);
}

static int on_runner_message(void *owner, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = owner;

	/* The last job's stray process can ask just as the job ends. */
	if (msg->id >= FIRST_OUTWARD_ID && sandbox_is_spare(sandbox) && sandbox->kept_for)
		sandbox_end(sandbox, &(struct error){ .message = "a connection was left" });
	else if (msg->id >= FIRST_OUTWARD_ID)
		return network_from_runner(sandbox, msg, err);
	else if (msg->type == MSG_ATTEST && sandbox->state == SANDBOX_ATTESTING)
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

static int open_stream(struct sandbox *sandbox, struct error *err)
{
	static const struct link_handler handler = { on_runner_message, on_runner_failure,
						     RUNNER_QUEUE_MAX };

	sandbox->runner = link_new(fd_take(&sandbox->stream), &handler, sandbox);
	return sandbox->runner ? 0 : error_no_memory(err);
}

static void on_launched(struct sandbox *sandbox, const struct msg *msg)
{
	struct error err;

	sandbox->limit_hint = strdup(msg->launched.limit_hint);
	sandbox->unenforced = msg->launched.unenforced;
	snprintf(sandbox->image_id, sizeof(sandbox->image_id), "%s", msg->launched.image_id);
	enter(sandbox, SANDBOX_ATTESTING);
	if (open_stream(sandbox, &err) < 0)
		fail(sandbox, &err);
}

static int on_launcher_message(void *owner, const struct msg *msg, struct error *err UNUSED)
{
	struct sandbox *sandbox = owner;
	struct error cause;

	if (msg->type == MSG_ERROR) {
		cause = error_of_msg(msg);
		fail(sandbox, &cause);
	} else if (msg->type == MSG_DONE) {
		sandbox->is_cleared = true;
	} else if (msg->type == MSG_OUTDATED) {
		sandbox->is_outdated = true;
		if (sandbox_is_spare(sandbox))
			sandbox_end(sandbox, &(struct error){ .message = "its image has changed" });
	} else if (msg->type == MSG_PROGRESS && sandbox->state == SANDBOX_LAUNCHING) {
		enter(sandbox, SANDBOX_LAUNCHING);
		waiters_answer(&sandbox->creator, *msg);
		if (LIST_EMPTY(&sandbox->creator))
			log_line("%s", msg->text);
	} else if (msg->type == MSG_LAUNCHED && sandbox->stream >= 0) {
		on_launched(sandbox, msg);
	}
	return 0;
}

/* A launcher's channel closes when it exits, and it exits when the sandbox is gone. */
static void on_launcher_gone(void *owner, const struct error *err UNUSED)
{
	struct sandbox *sandbox = owner;
	struct msg outcome = { .type = MSG_DONE };
	struct error cause;

	error_set(&cause, ERR_UNAVAILABLE, "the sandbox's launcher died");
	fail(sandbox, &cause);
	/* Its answer is on the way, and the timer then comes here again. */
	if (sandbox->awaits_monitor)
		return;
	if (!sandbox->is_cleared && sandbox->launcher) {
		error_set(&cause, ERR_UNAVAILABLE,
			  "the sandbox has ended, but its removal is not confirmed; the server "
			  "will keep trying");
		outcome = msg_of_error(0, &cause);
		sweep_soon();
	}
	waiters_answer(&sandbox->remover, outcome);
	waiters_answer(&sandbox->sharers, outcome);
	sandbox_free(sandbox);
}

/* Has the launcher give a late runner some CPU. Returns when to look again. */
static uint64_t help_if_late(const struct sandbox *sandbox, uint64_t now)
{
	uint64_t due_ms = relay_first_due_ms(sandbox);

	if (sandbox->awaits_pong)
		due_ms = MIN(due_ms, sandbox->pinged_ms + PING_INTERVAL_MS);
	if (now < due_ms + LATE_MS)
		return due_ms + LATE_MS;
	monitor_tell((struct msg){ .type = MSG_LEND_CPU, .sandbox = sandbox->launcher_id });
	return now + MAX(2 * LATE_MS, (now - due_ms) / 4);
}

/* Checks a ready sandbox. Returns when to look again, or 0 after ending it. */
static uint64_t watch_ready(struct sandbox *sandbox, uint64_t now)
{
	uint64_t idle_ms = sandbox->config.idle_ms;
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
	uint64_t lifetime_ms = sandbox->config.lifetime_ms;
	uint64_t now = now_ms(), expiry = sandbox->created_ms + lifetime_ms;
	uint64_t next = sandbox->deadline_ms;
	struct error cause;

	if (sandbox->awaited_until_ms && now >= sandbox->awaited_until_ms)
		end_waiting(sandbox);
	if (sandbox->state == SANDBOX_ENDING) {
		if (now >= next || !sandbox->launcher)
			on_launcher_gone(sandbox, NULL);
		else
			timer_set(sandbox->timer, next - now);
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

struct sandbox *lifecycle_begin(struct account *account, const struct sandbox_config *config,
				struct error *err)
{
	return sandbox_new(account, config, on_timer, err);
}

static int take_sockets(struct sandbox *sandbox, const struct launcher_state *given,
			struct error *err)
{
	static const struct link_handler handler = { on_launcher_message, on_launcher_gone, KIB };

	sandbox->uid = given->uid;
	sandbox->gid = given->gid;
	sandbox->launcher = link_new(monitor_take_fd(), &handler, sandbox);
	sandbox->stream = monitor_take_fd();
	return sandbox->launcher ? 0 : error_no_memory(err);
}

static void on_logged(void *owner, struct store_outcome outcome)
{
	struct sandbox *sandbox = owner;

	sandbox->was_logged &= !outcome.is_unwritten;
	if (outcome.failure)
		sandbox_end(sandbox, outcome.failure);
	else if (sandbox->stream >= 0)
		link_send_frames(sandbox->launcher, LAUNCHER_GO);
	else if (sandbox->state == SANDBOX_LAUNCHING)
		become_ready(sandbox);
}

/* The launcher makes nothing until the log has the sandbox, with the uid that it has been given. */
static void log_launch(struct sandbox *sandbox)
{
	struct error err;

	if (!sandbox_is_spare(sandbox) && (keeping_before_launch(sandbox, &err) < 0 ||
					   audit_create(sandbox, false, &sandbox->wait, &err) < 0))
		sandbox_end(sandbox, &err);
	else
		store_await(&sandbox->wait, on_logged, sandbox);
}

static void on_monitor(void *owner, const struct msg *msg)
{
	struct sandbox *sandbox = owner;
	struct error err;

	if (msg->type == MSG_LAUNCHER && take_sockets(sandbox, &msg->launcher, &err) < 0)
		fail(sandbox, &err);
	sandbox->awaits_monitor = false;
	if (sandbox->state == SANDBOX_ENDING) {
		fd_close(&sandbox->stream);
		sandbox_look_again(sandbox);
	} else if (msg->type == MSG_LAUNCHER) {
		log_launch(sandbox);
	} else if (sandbox->policy == core.policy) {
		fail(sandbox, (struct error[]){ error_of_msg(msg) });
	} else if (lifecycle_launch(sandbox, &err) < 0) {
		sandbox_end(sandbox, &err);
	}
}

/* The monitor has only the present policy, so one that was asked for under another is decided anew.
 */
static int follow_policy(struct sandbox *sandbox, const struct start *start, struct error *err)
{
	const struct sandbox_config *earlier = &sandbox->config;
	struct sandbox_config config;

	if (decide_start(core.policy, start, &config, err) < 0)
		return -1;
	config.is_image_asked = earlier->is_image_asked;
	config.lifetime_ms = earlier->lifetime_ms;
	config.idle_ms = earlier->idle_ms;
	config.ttl_ms = earlier->ttl_ms;
	sandbox_set_config(sandbox, &config);
	return 0;
}

int lifecycle_launch(struct sandbox *sandbox, struct error *err)
{
	const struct sandbox_config *config = &sandbox->config;
	const struct account *account = sandbox->account;
	const struct record *kept = sandbox->workspace ? &sandbox->workspace->record : NULL;
	char runtime[2 * TARGET_MAX] = "";
	struct msg request = { MSG_START, .person = account->person,
			       .start = { .id = sandbox->launcher_id,
					  .workspace_id =
						  config->keeps_workspace ? sandbox->id : "",
					  .tenant = account->tenant ? account->tenant->name : "",
					  .profile = config->profile->name,
					  .image = config->image,
					  .runtime = runtime,
					  .asked = config->asked,
					  .may_be_spare = sandbox->may_be_spare,
					  .uid = kept ? kept->uid : 0,
					  .gid = kept ? kept->gid : 0,
					  .generation = core.policy->saved.generation } };

	if (config->is_clients_runtime)
		snprintf(runtime, sizeof(runtime), "%s%s", backends[config->backend].runtime_prefix,
			 config->target);
	if (sandbox->policy != core.policy && follow_policy(sandbox, &request.start, err) < 0)
		return -1;
	request.start.profile = config->profile->name;
	if (monitor_ask(request, on_monitor, sandbox, err) < 0)
		return -1;
	sandbox->awaits_monitor = true;
	/* Time in the queue is not taken from its lifetime. */
	sandbox_start_clock(sandbox);
	enter(sandbox, SANDBOX_LAUNCHING);
	return 0;
}

int lifecycle_hand_over(struct sandbox *spare, struct account *account, struct error *err)
{
	bool is_pooled = !spare->kept_for;

	starters_clear(spare);
	enter(spare, SANDBOX_LAUNCHING);
	sandbox_set_account(spare, account);
	sandbox_start_clock(spare);
	TAILQ_REMOVE(&sandboxes, spare, entry);
	TAILQ_INSERT_TAIL(&sandboxes, spare, entry);
	if (audit_create(spare, is_pooled, &spare->wait, err) < 0) {
		sandbox_end(spare, err);
		return -1;
	}
	host_account.counters[is_pooled ? COUNTER_POOL_HITS : COUNTER_REUSES]++;
	/* Its one job cannot start before its own line is written, and that comes after this. */
	if (spare->is_one_shot)
		become_ready(spare);
	else
		store_await(&spare->wait, on_logged, spare);
	return 0;
}

int lifecycle_resume(struct sandbox *sandbox, const struct launcher_state *given, struct error *err)
{
	char nonce[ID_LENGTH + 1];

	if (take_sockets(sandbox, given, err) < 0 || open_stream(sandbox, err) < 0)
		return -1;
	random_id(nonce);
	link_resync(sandbox->runner, nonce);
	/* It may have been made under another policy, so it is never used again. */
	sandbox->was_ready = sandbox->was_logged = sandbox->is_outdated = true;
	enter(sandbox, SANDBOX_READY);
	return 0;
}
