#include "broker/core/workspace/workspace.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/core/workspace/record.h"
#include "common/base/log.h"
#include "common/wire/state_dir.h"

#define WORKSPACES_MAX 16384

/* How stale a running workspace's time of last use can be after a power cut. */
#define REVIEW_INTERVAL_MS MINUTE_MS

/*
 * Time that the server did not see pass may be a wrong clock's, or may have kept the owner out. So
 * after a start, or a step of the clock beyond CLOCK_STEP_MS, nothing expires for this long.
 */
#define GRACE_MS (24 * HOUR_MS)
#define CLOCK_STEP_MS SECOND_MS

/* Changes on disk in one turn of the loop. */
#define REVIEW_BATCH 64

struct workspaces workspaces = TAILQ_HEAD_INITIALIZER(workspaces);

static struct event *timer;

static void (*on_expired)(struct workspace *workspace);

static void tell_store(const struct workspace *workspace, enum workspace_op op,
		       const struct record *record, struct store_wait *wait)
{
	store_send(&(struct msg){ MSG_WORKSPACE, .sandbox = workspace->id,
				  .workspace = { op, .record = *record } },
		   wait);
}

bool workspace_belongs_to(const struct workspace *workspace, const struct account *account)
{
	return !workspace->is_withheld && record_belongs_to(&workspace->record, account);
}

bool workspace_is_visible(const struct workspace *workspace, const struct caller *caller)
{
	return workspace_belongs_to(workspace, caller->account) &&
	       (!caller_has_token(caller) || streq(caller->credential.sandbox, workspace->id));
}

struct workspace *workspace_find(const struct caller *caller, const char *wanted)
{
	struct workspace *workspace;

	if (*wanted)
		TAILQ_FOREACH(workspace, &workspaces, entry)
			if ((streq(workspace->id, wanted) ||
			     streq(workspace->record.name, wanted)) &&
			    workspace_is_visible(workspace, caller))
				return workspace;
	return NULL;
}

struct workspace *workspace_with_id(const char *id)
{
	struct workspace *workspace;

	TAILQ_FOREACH(workspace, &workspaces, entry)
		if (streq(workspace->id, id))
			break;
	return workspace;
}

static int set_record(struct workspace *workspace, const struct record *record, struct error *err)
{
	AUTO_ARENA struct arena texts = { 0 };
	const struct arena earlier = workspace->texts;
	struct msg copy = { MSG_WORKSPACE, .workspace.record = *record };

	if (msg_copy(&copy, &texts, &copy, err) < 0)
		return -1;
	workspace->record = copy.workspace.record;
	workspace->texts = texts;
	texts = earlier;
	snapshot_hold(&workspace->snapshot, snapshot_with_id(workspace->record.snapshot));
	return 0;
}

static struct workspace *add(const char *id, const struct record *record, struct error *err)
{
	struct workspace *workspace = calloc(1, sizeof(*workspace));

	if (!workspace || set_record(workspace, record, err) < 0) {
		error_no_memory(err);
		free(workspace);
		return NULL;
	}
	workspace->retention_ms = UNLIMITED;
	snprintf(workspace->id, sizeof(workspace->id), "%s", id);
	TAILQ_INSERT_TAIL(&workspaces, workspace, entry);
	return workspace;
}

void workspace_free(struct workspace *workspace)
{
	TAILQ_REMOVE(&workspaces, workspace, entry);
	store_cancel(&workspace->wait);
	waiters_answer(&workspace->removers, (struct msg){ .type = MSG_DONE });
	snapshot_hold(&workspace->snapshot, NULL);
	arena_done(&workspace->texts);
	free(workspace);
}

static int check_quota(const struct account *account, struct error *err)
{
	const struct workspace *workspace;
	uint64_t held = 0, all = 0;

	TAILQ_FOREACH(workspace, &workspaces, entry) {
		held += workspace_belongs_to(workspace, account);
		all++;
	}
	if (held >= account->tenant->max_workspaces)
		return error_set(err, ERR_OVER_QUOTA,
				 "max_workspaces: you have %" PRIu64 " of your %" PRIu64
				 ", running or stopped; remove one",
				 held, account->tenant->max_workspaces);
	if (all >= WORKSPACES_MAX)
		return error_set(err, ERR_UNAVAILABLE,
				 "the server has its limit of %d kept workspaces", WORKSPACES_MAX);
	return 0;
}

struct workspace *workspace_add(const struct account *account, const char *id, const char *name,
				struct error *err)
{
	char user[NAME_MAX_LENGTH + 1];
	const struct record record = { RECORD_VERSION, account->name, name, user,
				       .created_unix_ms = clock_ms(CLOCK_REALTIME) };

	record_name_user(account, user);
	return check_quota(account, err) < 0 ? NULL : add(id, &record, err);
}

void workspace_draft(struct workspace *workspace, const struct record *record,
		     struct store_wait *wait)
{
	tell_store(workspace, workspace->is_stored ? WORKSPACE_DRAFT : WORKSPACE_MAKE, record,
		   wait);
	workspace->is_stored = true;
}

int workspace_commit(struct workspace *workspace, const struct record *record,
		     struct store_wait *wait, struct error *err)
{
	tell_store(workspace, WORKSPACE_COMMIT, record, wait);
	return set_record(workspace, record, err);
}

/* Nothing is ever removed on a guess: with no profile to give a time, there is none. */
static void follow_policy(struct workspace *workspace)
{
	const struct profile *profile = policy_profile(core.policy, workspace->record.profile);

	workspace->retention_ms =
		profile && profile->teardown == TEARDOWN_STOP ? profile->retention_ms : UNLIMITED;
}

void workspaces_follow_policy(void)
{
	struct workspace *workspace;

	TAILQ_FOREACH(workspace, &workspaces, entry)
		follow_policy(workspace);
	event_active(timer, EV_TIMEOUT, 0);
}

static void touch(struct workspace *workspace)
{
	workspace->used_unix_ms = clock_ms(CLOCK_REALTIME);
	workspace->spared_until_ms = 0;
	tell_store(workspace, WORKSPACE_TOUCH, &workspace->record, NULL);
}

void workspace_note_use(struct workspace *workspace)
{
	touch(workspace);
	follow_policy(workspace);
	event_active(timer, EV_TIMEOUT, 0);
}

int workspace_check_version(const struct workspace *workspace, struct error *err)
{
	if (workspace->record.version <= RECORD_VERSION)
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "the workspace of \"%s\" is in format %" PRIu64
			 ", and this release knows only up to %d; it is left as it is, for a later "
			 "release of Cordon",
			 workspace->record.name, workspace->record.version, RECORD_VERSION);
}

int workspace_mark_removed(const struct workspace *workspace, struct store_wait *wait,
			   struct error *err)
{
	if (wait && wait->then)
		return error_set(err, ERR_CONFLICT, "the sandbox is being removed");
	if (workspace_check_version(workspace, err) < 0 || (wait && store_check(err) < 0))
		return -1;
	tell_store(workspace, WORKSPACE_REMOVE, &workspace->record, wait);
	return 0;
}

static uint64_t expiry_of(const struct workspace *workspace)
{
	uint64_t now = now_ms(),
		 due = MIN(workspace->used_unix_ms + workspace->retention_ms, UNLIMITED);

	if (now >= workspace->spared_until_ms)
		return due;
	return MAX(due, clock_ms(CLOCK_REALTIME) + workspace->spared_until_ms - now);
}

/* The monotonic clock stands still while the machine is suspended, so waking is a step too. */
static void spare_all_after_step(uint64_t unix_ms)
{
	static uint64_t last_unix_ms, last_ms;
	uint64_t now = now_ms();
	struct workspace *workspace;

	if (!last_unix_ms || unix_ms > last_unix_ms + (now - last_ms) + CLOCK_STEP_MS)
		TAILQ_FOREACH(workspace, &workspaces, entry)
			workspace->spared_until_ms = now + GRACE_MS;
	last_unix_ms = unix_ms;
	last_ms = now;
}

struct msg workspace_describe(const struct workspace *workspace)
{
	const struct record *record = &workspace->record;

	return (struct msg){ .type = MSG_SANDBOX,
			     .info = { .id = workspace->id,
				       .name = record->name,
				       .tenant = record->tenant,
				       .profile = record->profile,
				       .image = image_familiar(record->image),
				       .stopped = true,
				       .kept = true,
				       .attributes = record->attributes,
				       .created_unix_ms = record->created_unix_ms,
				       .used_unix_ms = workspace->used_unix_ms,
				       .expires_unix_ms = expiry_of(workspace) } };
}

static void on_marked(void *owner, struct store_outcome outcome)
{
	struct workspace *workspace = owner;

	/* After a stall the store will get to it, so it is gone either way. */
	if (outcome.failure && outcome.is_unwritten)
		log_line("warning: %s; it is kept until the next reload", outcome.failure->message);
	else
		on_expired(workspace);
}

static void review(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	uint64_t now = clock_ms(CLOCK_REALTIME), pause_ms = REVIEW_INTERVAL_MS;
	struct workspace *next = TAILQ_FIRST(&workspaces);
	size_t changes = 0;
	struct error err;

	spare_all_after_step(now);
	while (next && changes < REVIEW_BATCH) {
		struct workspace *workspace = next;
		uint64_t due = workspace->sandbox ? workspace->used_unix_ms + REVIEW_INTERVAL_MS
						  : expiry_of(workspace);

		next = TAILQ_NEXT(workspace, entry);
		if (now < due) {
			pause_ms = MIN(pause_ms, due - now);
			continue;
		}
		changes++;
		if (workspace->sandbox) {
			touch(workspace);
		} else if (!workspace->wait.then) {
			workspace->retention_ms = UNLIMITED;
			if (workspace_mark_removed(workspace, &workspace->wait, &err) < 0)
				on_marked(workspace, (struct store_outcome){ &err, true });
			else
				store_await(&workspace->wait, on_marked, workspace);
		}
	}
	timer_set(timer, next ? 1 : pause_ms);
}

int workspace_load(const struct msg *msg, struct error *err)
{
	struct workspace *workspace = add(msg->sandbox, &msg->workspace.record, err);

	if (!workspace)
		return -1;
	workspace->is_stored = workspace->was_used = true;
	workspace->used_unix_ms = msg->workspace.used_unix_ms;
	if (workspace_check_version(workspace, err) < 0)
		log_line("warning: %s", err->message);
	return 0;
}

int workspaces_init(void (*expired)(struct workspace *workspace), struct error *err)
{
	on_expired = expired;
	return (timer = evtimer_new(loop, review, NULL)) ? 0 : error_no_memory(err);
}
