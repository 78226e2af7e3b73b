/* Runs in the core. Trusts the launcher, which is our own code, and never the runner. */
#include "broker/core/sandbox/lifecycle.h"

#include <stdio.h>

#include "broker/core/base/monitor.h"
#include "broker/core/net/network.h"
#include "broker/core/sandbox/copier.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/keeping.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/saved.h"
#include "broker/core/sandbox/spare.h"
#include "broker/core/sandbox/sweep.h"
#include "broker/core/sandbox/tombstone.h"
#include "broker/core/sandbox/verify.h"
#include "common/base/log.h"
#include "common/wire/state_dir.h"

#define RUNNER_QUEUE_MAX                                                                           \
	(RUNNER_CALLS_MAX * (WINDOW_SIZE + FRAME_MAX) + TUNNELS_MAX * WINDOW_SIZE / NARROWING)

void (*lifecycle_observer)(struct sandbox *sandbox, const struct error *cause);

/* How long a sandbox may stay in each state. A pull's progress renews the first. */
static const uint64_t timeout_ms[] = {
	[SANDBOX_QUEUED] = UNLIMITED,         [SANDBOX_LAUNCHING] = 3 * MINUTE_MS,
	[SANDBOX_ATTESTING] = 90 * SECOND_MS, [SANDBOX_READY] = UNLIMITED,
	[SANDBOX_RESTORING] = UNLIMITED,      [SANDBOX_LOST] = 5 * SECOND_MS,
	[SANDBOX_ENDING] = 2 * MINUTE_MS,
};

#define RESET_TIMEOUT_MS (10 * SECOND_MS)
#define LATE_MS UINT64_C(100)

static void enter(struct sandbox *sandbox, enum sandbox_state state)
{
	sandbox_set_state(sandbox, state);
	sandbox->deadline_ms = now_ms() + timeout_ms[state];
	sandbox_look_again(sandbox);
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
	copier_free(sandbox->copier);
	sandbox->copier = NULL;
	saved_end(sandbox);
	relay_lose_all(sandbox, cause);
	network_free(sandbox);
	audit_end(sandbox, cause);
	keeping_end(sandbox);
	snapshot_hold(&sandbox->snapshot, NULL);
}

void sandbox_end(struct sandbox *sandbox, const struct error *cause)
{
	if (sandbox->state == SANDBOX_ENDING)
		return;
	enter(sandbox, SANDBOX_ENDING);

	/* Whoever waited for a spare's reset now asks again. */
	if (sandbox_is_spare(sandbox))
		waiters_answer(&sandbox->sharers, (struct msg){ .type = MSG_DONE });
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
	static const struct error cause = { ERR_CONFLICT,
					    .message = "the sandbox's one job has ended" };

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
	const char *text =
		FORMAT("%s %s %s", sandbox->account->name, sandbox->name, core.server.address);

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
		account_note_duration(COUNTER_START_MS, now_ms() - sandbox->asked_ms);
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

/*
 * It may be called from within the runner's call, which ending the sandbox would free. So the timer
 * does that.
 */
static void on_restored(void *owner, const struct error *failure)
{
	struct sandbox *sandbox = owner;

	if (failure && !sandbox->failure && (sandbox->failure = malloc(sizeof(*failure))))
		*sandbox->failure = *failure;
	copier_free(sandbox->copier);
	sandbox->copier = NULL;
	if (failure) {
		sandbox->deadline_ms = 0;
		sandbox_look_again(sandbox);
		return;
	}
	snapshot_hold(&sandbox->snapshot, NULL);
	become_ready(sandbox);
}

static void restore_archive(struct sandbox *sandbox)
{
	const struct copy copy = { COPY_FROM_ARCHIVE, sandbox->snapshot_id };
	struct error err;

	enter(sandbox, SANDBOX_RESTORING);
	if (!(sandbox->copier =
		      copier_new(sandbox, &sandbox->maker, &copy, on_restored, sandbox, &err)))
		fail(sandbox, &err);
}

static void on_attest(struct sandbox *sandbox, const struct attestation *found)
{
	struct error err;

	sandbox->pinged_ms = now_ms();
	if (verify_attestation(sandbox, found, &err) < 0)
		fail(sandbox, &err);
	else if (sandbox->snapshot && !sandbox->snapshot->info.is_layer)
		restore_archive(sandbox);
	else
		become_ready(sandbox);
}

/* A job can cause this at will, so the log gets only a sample. */
static void on_unclean(struct sandbox *sandbox, const char *why)
{
	static uint64_t quiet_until_ms;
	const struct error *cause = CAUSE(ERR_CONFLICT, "%.200s", why);

	if (now_ms() >= quiet_until_ms) {
		quiet_until_ms = now_ms() + MINUTE_MS;
		log_line("a sandbox of profile %s is not used again: %s",
			 sandbox->config.profile->name, cause->message);
	}
	sandbox_end(sandbox, cause);
}

/* The runner's figures go into the host's sums, so they are held to what could be true. */
static void on_pong(struct sandbox *sandbox, struct footprint said)
{
	const struct limits *limits = &sandbox->config.limits;
	uint64_t most_memory =
		sandbox->unenforced >> LIMIT_MEMORY & 1 ? 1024 * GIB : limits->memory;

	sandbox->awaits_pong = false;
	sandbox->footprint = (struct footprint){ MIN(said.memory, most_memory),
						 MIN(said.disk, limits->disk + limits->tmp),
						 MIN(said.millicpus, limits->millicpus),
						 clock_ms(CLOCK_REALTIME) };
}

static int on_runner_message(void *owner, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = owner;
	bool is_for_network = msg->id >= FIRST_OUTWARD_ID || msg->type == MSG_ASK_NAME;

	/* The last job's stray process can ask just as the job ends. */
	if (is_for_network && sandbox_is_spare(sandbox) && sandbox->kept_for)
		sandbox_end(sandbox, CAUSE(ERR_CONFLICT, "a connection was left"));
	else if (is_for_network)
		return network_from_runner(sandbox, msg, err);
	else if (msg->type == MSG_ATTEST && sandbox->state == SANDBOX_ATTESTING)
		on_attest(sandbox, &msg->attest);
	else if (msg->type == MSG_ERROR && sandbox->state == SANDBOX_ATTESTING && sandbox->kept_for)
		on_unclean(sandbox, msg->error.message);
	else if (msg->type == MSG_PONG && sandbox->awaits_pong)
		on_pong(sandbox, msg->footprint);
	else
		return relay_from_runner(sandbox, msg, err);
	return 0;
}

static void on_runner_failure(void *owner, const struct error *err)
{
	struct sandbox *sandbox = owner;

	link_free(sandbox->runner);
	sandbox->runner = NULL;
	if (err->errnum == EPIPE)
		enter(sandbox, SANDBOX_LOST);
	else
		fail(sandbox, CAUSE(ERR_UNAVAILABLE, "the sandbox's runner broke the protocol: %s",
				    err->message));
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

	if (msg->type == MSG_ERROR) {
		fail(sandbox, (struct error[]){ error_of_msg(msg) });
	} else if (msg->type == MSG_DONE) {
		sandbox->is_cleared = true;
	} else if (msg->type == MSG_OUTDATED) {
		sandbox->is_outdated = true;
		if (sandbox_is_spare(sandbox))
			sandbox_end(sandbox, CAUSE(ERR_CONFLICT, "its image has changed"));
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
	static const struct error doubt = { ERR_UNAVAILABLE,
					    .message =
						    "the sandbox has ended, but its removal is not "
						    "confirmed; the server will keep trying" };
	struct sandbox *sandbox = owner;
	struct msg outcome = { .type = MSG_DONE };

	fail(sandbox, CAUSE(ERR_UNAVAILABLE, "the sandbox's launcher died"));
	/* Its answer is on the way, and the timer then comes here again. */
	if (sandbox->awaits_monitor)
		return;
	if (!sandbox->is_cleared && sandbox->launcher) {
		outcome = msg_of_error(0, &doubt);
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

static void watch_ready(struct sandbox *sandbox, uint64_t now, uint64_t expiry)
{
	if (relay_is_busy(sandbox) || sandbox->state == SANDBOX_RESTORING)
		sandbox->used_ms = now;

	uint64_t idle_at = sandbox->used_ms + sandbox->config.idle_ms;

	if (now >= idle_at) {
		sandbox_end(sandbox, CAUSE(ERR_UNAVAILABLE, "the sandbox was idle"));
		return;
	}
	if (relay_is_overdue(sandbox, now) ||
	    (sandbox->awaits_pong && now >= sandbox->pinged_ms + SILENCE_MAX_MS)) {
		fail(sandbox, CAUSE(ERR_UNAVAILABLE, "the sandbox's runner missed a deadline"));
		return;
	}
	if (!sandbox->awaits_pong && now >= sandbox->pinged_ms + PING_INTERVAL_MS / 2) {
		link_send(sandbox->runner, &(struct msg){ .type = MSG_PING });
		sandbox->awaits_pong = true;
		sandbox->pinged_ms = now;
	}

	uint64_t next = help_if_late(sandbox, now);

	timer_set(sandbox->timer,
		  MIN(MIN(next, expiry), MIN(now + PING_INTERVAL_MS, idle_at)) - now);
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct sandbox *sandbox = context;
	uint64_t lifetime_ms = sandbox->config.lifetime_ms, deadline = sandbox->deadline_ms;
	uint64_t now = now_ms(), expiry = sandbox->created_ms + lifetime_ms;

	if (sandbox->state == SANDBOX_ENDING) {
		if (now >= deadline || !sandbox->launcher)
			on_launcher_gone(sandbox, NULL);
		else
			timer_set(sandbox->timer, deadline - now);
	} else if (now >= expiry) {
		keeping_on_expiry(sandbox);
		sandbox_end(sandbox,
			    CAUSE(ERR_CONFLICT, "the sandbox reached the end of its lifetime, %s",
				  QUANTITY(UNIT_MS, lifetime_ms)));
	} else if (sandbox->failure) {
		sandbox_end(sandbox, sandbox->failure);
	} else if (now >= deadline) {
		fail(sandbox,
		     CAUSE(ERR_UNAVAILABLE, "the sandbox %s",
			   sandbox->state == SANDBOX_LOST ? "went away" : "did not start in time"));
	} else if (sandbox->state == SANDBOX_READY || sandbox->state == SANDBOX_RESTORING) {
		watch_ready(sandbox, now, expiry);
	} else if (spare_is_worth_awaiting(sandbox, now)) {
		timer_set(sandbox->timer, sandbox->used_ms + SPARE_AWAIT_MS - now);
	} else {
		if (sandbox_is_spare(sandbox))
			waiters_answer(&sandbox->sharers, (struct msg){ .type = MSG_DONE });
		timer_set(sandbox->timer, MIN(deadline, expiry) - now);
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

/* The monitor has only the present policy, so one asked for under another is decided anew. */
static int follow_policy(struct sandbox *sandbox, const struct start *start, struct error *err)
{
	const struct sandbox_config *earlier = &sandbox->config;
	struct sandbox_config config;

	if (decide_start(core.policy, start, &config, err) < 0)
		return -1;
	config.is_image_asked = earlier->is_image_asked;
	config.is_removed_at_expiry = earlier->is_removed_at_expiry;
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
	bool may_be_spare = sandbox_is_spare(sandbox) || spare_is_wanted_after(sandbox);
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
					  .may_be_spare = may_be_spare,
					  .has_snapshot = sandbox->snapshot,
					  .layers = { (const char *[SNAPSHOT_LAYERS_MAX]){ 0 } },
					  .uid = kept ? kept->uid : 0,
					  .gid = kept ? kept->gid : 0,
					  .generation = core.policy->saved.generation } };

	if (config->is_clients_runtime)
		snprintf(runtime, sizeof(runtime), "%s%s", backends[config->backend].runtime_prefix,
			 config->target);
	if (sandbox->policy != core.policy && follow_policy(sandbox, &request.start, err) < 0)
		return -1;
	request.start.profile = config->profile->name;
	sandbox->has_writable_root = config->profile->root == ROOT_WRITABLE;
	if (snapshot_check_use(sandbox->snapshot, config, sandbox->is_resumed, err) < 0 ||
	    snapshot_list_layers(sandbox->snapshot, &request.start.layers, err) < 0 ||
	    monitor_ask(request, on_monitor, sandbox, err) < 0)
		return -1;
	sandbox->awaits_monitor = true;
	/* Time in the queue is not taken from its lifetime. */
	sandbox_start_clock(sandbox);
	enter(sandbox, SANDBOX_LAUNCHING);
	return 0;
}

int lifecycle_hand_over(struct sandbox *spare, const struct caller *maker,
			const struct sandbox_config *config, struct error *err)
{
	bool is_pooled = !spare->kept_for;

	spare->maker = maker->credential;
	spare->asked_ms = now_ms();
	spare->footprint = (struct footprint){ 0 };
	sandbox_set_config(spare, config);
	enter(spare, SANDBOX_LAUNCHING);
	sandbox_set_account(spare, maker->account);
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
