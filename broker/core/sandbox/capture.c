#include "broker/core/sandbox/capture.h"

#include <stdio.h>

#include "broker/core/sandbox/copier.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/sweep.h"
#include "broker/core/workspace/record.h"
#include "common/wire/loop.h"
#include "common/wire/state_dir.h"

/* Each may take all of the tenant's room, until the first to finish has it. */
#define AT_ONCE_MAX 4
#define TICK_MS 50
#define TIMEOUT_MS HOUR_MS

/* In order. The copier waits for the disk, so that the store need not. */
enum step {
	STEP_WAIT,
	STEP_COPY,
	STEP_DRAFT,
	STEP_SYNC_DRAFT,
	STEP_LOG,
	STEP_COMMIT,
	STEP_SYNC_COMMIT
};

struct capture {
	TAILQ_ENTRY(capture) entry;
	enum step step;
	struct waiters waiters;
	struct caller caller;
	char id[ID_LENGTH + 1], name[NAME_MAX_LENGTH + 1], user[NAME_MAX_LENGTH + 1];
	char sandbox_id[ID_LENGTH + 1], launcher_id[ID_LENGTH + 1];
	char profile[NAME_MAX_LENGTH + 1], image[IMAGE_NAME_MAX];
	struct snapshot_info info; /* it borrows from those */
	struct snapshot *parent;
	struct copier *copier;
	struct store_wait wait;
	uint64_t deadline_ms;
};

static TAILQ_HEAD(, capture) captures = TAILQ_HEAD_INITIALIZER(captures);
static struct event *timer;

static void finish(struct capture *capture, struct msg ending)
{
	TAILQ_REMOVE(&captures, capture, entry);
	store_cancel(&capture->wait);
	copier_free(capture->copier);
	waiters_answer(&capture->waiters, ending);
	snapshot_hold(&capture->parent, NULL);
	account_hold(&capture->caller.account, NULL);
	free(capture);
	event_active(timer, EV_TIMEOUT, 0);
}

static void fail(struct capture *capture, const struct error *cause)
{
	if (capture->step >= STEP_COMMIT) {
		snapshot_tell_store(capture->info, SNAPSHOT_ERASE, NULL);
		sweep_soon();
	}
	audit_snapshot_failed(&capture->caller, capture->sandbox_id, capture->id, cause);
	finish(capture, msg_of_error(0, cause));
}

/* Others of the tenant's may have been committed since this one began, or be about to. */
static int check_room(const struct capture *capture, struct error *err)
{
	struct account *account = capture->caller.account;
	const struct capture *other;
	uint64_t room, count = 0, size = capture->info.size;

	TAILQ_FOREACH(other, &captures, entry)
		if (other != capture && other->caller.account == account &&
		    other->step >= STEP_DRAFT) {
			count++;
			size += other->info.size;
		}
	if (snapshots_find_room(account, count, &room, err) < 0)
		return -1;
	return size > room ? snapshots_refuse_size(account, err) : 0;
}

static int publish(struct capture *capture, struct error *err)
{
	struct snapshot *held = NULL;

	snapshot_hold(&held, snapshot_add(&capture->info, err));
	if (!held)
		return -1;
	waiters_answer(&capture->waiters, (struct msg){ MSG_SNAPSHOT, .snapshot = held->info });
	snapshot_hold(&held, NULL);
	finish(capture, (struct msg){ .type = MSG_DONE });
	return 0;
}

static void go_on(void *owner, const struct error *failure);

static void on_stored(void *owner, struct store_outcome outcome)
{
	go_on(owner, outcome.failure);
}

static int take_step(struct capture *capture, struct error *err)
{
	switch (capture->step++) {
	case STEP_WAIT:
		abort();
	case STEP_COPY:
		capture->info.size = copier_size(capture->copier);
		if (check_room(capture, err) < 0)
			return -1;
		snapshot_tell_store(capture->info, SNAPSHOT_DRAFT, &capture->wait);
		break;
	case STEP_DRAFT:
	case STEP_COMMIT:
		copier_sync(capture->copier);
		return 0;
	case STEP_SYNC_DRAFT:
		if (audit_snapshot(&capture->caller, capture->sandbox_id, &capture->info,
				   &capture->wait, err) < 0)
			return -1;
		break;
	case STEP_LOG:
		snapshot_tell_store(capture->info, SNAPSHOT_COMMIT, &capture->wait);
		break;
	case STEP_SYNC_COMMIT:
		return publish(capture, err);
	}
	store_await(&capture->wait, on_stored, capture);
	return 0;
}

static void go_on(void *owner, const struct error *failure)
{
	struct capture *capture = owner;
	struct error err;

	if (failure && streq(failure->message, SNAPSHOT_IS_OVER_ROOM))
		snapshots_refuse_size(capture->caller.account, &err);
	else if (failure)
		err = *failure;
	else if (LIST_EMPTY(&capture->waiters))
		error_set(&err, ERR_CONFLICT, "the caller went away");
	else if (take_step(capture, &err) == 0)
		return;
	fail(capture, &err);
}

static int start(struct capture *capture, const struct sandbox *sandbox, struct error *err)
{
	struct snapshot_info *info = &capture->info;
	struct strings below = { (const char *[SNAPSHOT_LAYERS_MAX]){ 0 } };
	struct copy copy = { info->is_layer ? COPY_TO_LAYER : COPY_TO_ARCHIVE, capture->id };

	if (snapshots_find_room(capture->caller.account, 0, &copy.max_bytes, err) < 0 ||
	    snapshot_list_layers(sandbox->snapshot, &below, err) < 0)
		return -1;
	copy.flattens = below.count == SNAPSHOT_LAYERS_MAX;
	snapshot_hold(&capture->parent, copy.flattens ? NULL : sandbox->snapshot);
	info->record.snapshot = capture->parent ? capture->parent->info.id : "";
	info->record.created_unix_ms = clock_ms(CLOCK_REALTIME);
	capture->step = STEP_COPY;
	capture->copier =
		copier_new(sandbox, &capture->caller.credential, &copy, go_on, capture, err);
	return capture->copier ? 0 : -1;
}

static bool has_turn(const struct capture *capture, const struct sandbox *sandbox)
{
	const struct capture *other;
	size_t under_way = 0;

	TAILQ_FOREACH(other, &captures, entry) {
		if (other->step == STEP_COPY && streq(other->launcher_id, capture->launcher_id))
			return false;
		under_way += other->step != STEP_WAIT &&
			     other->caller.account == capture->caller.account;
	}
	return under_way < AT_ONCE_MAX && !relay_is_paused(sandbox);
}

static int look_at(struct capture *capture, struct error *err)
{
	if (LIST_EMPTY(&capture->waiters))
		return error_set(err, ERR_CONFLICT, "the caller went away");
	if (now_ms() > capture->deadline_ms)
		return error_set(err, ERR_UNAVAILABLE, "the snapshot was not taken within an hour");
	if (capture->step != STEP_WAIT)
		return 0;

	const struct sandbox *sandbox = sandbox_of_launcher(capture->launcher_id);

	if (!sandbox)
		return error_set(err, ERR_CONFLICT, "the sandbox has ended");
	return has_turn(capture, sandbox) ? start(capture, sandbox, err) : 0;
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	struct error err;

	for (struct capture *capture = TAILQ_FIRST(&captures), *next; capture; capture = next) {
		next = TAILQ_NEXT(capture, entry);
		if (look_at(capture, &err) < 0)
			fail(capture, &err);
	}
	if (!TAILQ_EMPTY(&captures))
		timer_set(timer, TICK_MS);
}

static int check_name(const struct account *account, const char *name, struct error *err)
{
	const struct capture *other;
	bool is_taken = snapshot_find(account, name, err);

	if (!text_is_name(name))
		return error_set(err, ERR_INVALID, "name: \"%s\" is not " NAME_RULE, name);
	TAILQ_FOREACH(other, &captures, entry)
		is_taken |= other->caller.account == account && streq(other->name, name);
	return is_taken ? error_set(err, ERR_CONFLICT, "name: there is already a snapshot \"%s\"",
				    name)
			: 0;
}

static int check_sandbox(const struct sandbox *sandbox, struct error *err)
{
	if (!core.server.keeps_state)
		return error_set(err, ERR_DENIED,
				 "a snapshot or a fork needs a state_dir, and only `cordon serve "
				 "--policy` has one");
	if (backend_is_attached(sandbox->config.backend))
		return error_set(err, ERR_DENIED, "the %s backend has no files of its own to take",
				 backend_names[sandbox->config.backend]);
	if (!sandbox->was_ready || sandbox->is_one_shot)
		return error_set(err, ERR_CONFLICT, "the sandbox is %s",
				 sandbox->is_one_shot ? "for one job" : "still starting");
	return decide_snapshots(sandbox_rules(sandbox), err);
}

int capture_begin(struct sandbox *sandbox, const struct caller *caller, const char *name,
		  struct waiter *waiter, struct error *err)
{
	const struct sandbox_config *config = &sandbox->config;
	struct capture *capture;

	if (check_sandbox(sandbox, err) < 0 ||
	    (name && *name && check_name(caller->account, name, err) < 0))
		return -1;
	if (!(capture = calloc(1, sizeof(*capture))))
		return error_no_memory(err);
	capture->caller.credential = caller->credential;
	account_hold(&capture->caller.account, caller->account);
	capture->deadline_ms = now_ms() + TIMEOUT_MS;
	random_id(capture->id);
	record_name_user(caller->account, capture->user);
	snprintf(capture->name, sizeof(capture->name), "%s", name ?: "");
	snprintf(capture->profile, sizeof(capture->profile), "%s", config->profile->name);
	memcpy(capture->image, config->image, sizeof(capture->image));
	memcpy(capture->sandbox_id, sandbox->id, sizeof(capture->sandbox_id));
	memcpy(capture->launcher_id, sandbox->launcher_id, sizeof(capture->launcher_id));
	capture->info = (struct snapshot_info){
		.id = capture->id,
		.record = { SNAPSHOT_VERSION, caller->account->name, capture->name, capture->user,
			    capture->profile, capture->image },
		.is_layer = config_takes_layers(core.policy, config),
		.has_root = sandbox->has_writable_root,
		.is_deleted = !name,
		.sandbox = capture->sandbox_id,
	};
	waiters_add(&capture->waiters, waiter);
	TAILQ_INSERT_TAIL(&captures, capture, entry);
	event_active(timer, EV_TIMEOUT, 0);
	return 0;
}

int captures_init(struct error *err)
{
	return (timer = evtimer_new(loop, on_timer, NULL)) ? 0 : error_no_memory(err);
}
