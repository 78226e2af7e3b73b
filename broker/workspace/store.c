#include "broker/workspace/store.h"

#include <dirent.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/audit/audit.h"
#include "broker/host.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/sweep.h"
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

struct directory {
	char path[PATH_MAX];
};

static struct directory directory_of(const char *id, const char *suffix)
{
	struct directory directory;

	if (path_format(directory.path, "%s/%s%s", broker.workspaces_dir, id, suffix) < 0)
		*directory.path = '\0';
	return directory;
}

/* A user's name can pass to another uid, and a uid to another name. */
static void name_user(const struct account *account, char user[static RECORD_USER_MAX + 1])
{
	const struct person *person = &account->person;
	char hash[2 * sizeof(person->name_hash) + 1];

	*user = '\0';
	if (strchr(account->name, '/'))
		snprintf(user, RECORD_USER_MAX + 1, "%" PRIu32 ":%s", person->uid,
			 sodium_bin2hex(hash, sizeof(hash), person->name_hash,
					sizeof(person->name_hash)));
}

static bool belongs_to(const struct workspace *workspace, const struct account *account)
{
	char user[RECORD_USER_MAX + 1];

	if (workspace->is_withheld || !streq(workspace->record.tenant, account->name))
		return false;
	name_user(account, user);
	return streq(workspace->record.user, user);
}

bool workspace_is_visible(const struct workspace *workspace, const struct caller *caller)
{
	return belongs_to(workspace, caller->account) &&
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

static struct workspace *enlist(const char *id, const struct record *record, struct error *err)
{
	struct workspace *workspace = malloc(sizeof(*workspace));

	if (!workspace) {
		error_no_memory(err);
		return NULL;
	}
	*workspace = (struct workspace){ .record = *record, .retention_ms = UNLIMITED };
	snprintf(workspace->id, sizeof(workspace->id), "%s", id);
	TAILQ_INSERT_TAIL(&workspaces, workspace, entry);
	return workspace;
}

static void forget(struct workspace *workspace)
{
	TAILQ_REMOVE(&workspaces, workspace, entry);
	free(workspace);
}

static int check_quota(const struct account *account, struct error *err)
{
	const struct workspace *workspace;
	uint64_t held = 0, all = 0;

	TAILQ_FOREACH(workspace, &workspaces, entry) {
		held += belongs_to(workspace, account);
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
	struct record record = { .version = RECORD_VERSION,
				 .created_unix_ms = clock_ms(CLOCK_REALTIME) };

	snprintf(record.tenant, sizeof(record.tenant), "%s", account->name);
	snprintf(record.name, sizeof(record.name), "%s", name);
	name_user(account, record.user);
	return check_quota(account, err) < 0 ? NULL : enlist(id, &record, err);
}

static int make_directory(struct workspace *workspace)
{
	const struct directory directory = directory_of(workspace->id, "");
	const struct directory mark = directory_of(workspace->id, "/" WORKSPACE_UNUSED);

	if ((mkdir(broker.workspaces_dir, 0700) < 0 && errno != EEXIST) ||
	    mkdir(directory.path, 0700) < 0)
		return -1;
	workspace->is_stored = true;
	return mkdir(mark.path, 0700);
}

int workspace_draft(struct workspace *workspace, const struct record *record, struct error *err)
{
	const struct directory directory = directory_of(workspace->id, "");

	if (!workspace->is_stored && make_directory(workspace) < 0)
		return error_sys(err, "make a workspace in %s", broker.workspaces_dir);
	return record_draft(directory.path, record, err);
}

int workspace_commit(struct workspace *workspace, const struct record *record, struct error *err)
{
	const struct directory directory = directory_of(workspace->id, "");

	workspace->record = *record;
	return record_commit(directory.path, err);
}

/* Nothing is ever removed on a guess: with no profile to give a time, there is none. */
static void follow_policy(struct workspace *workspace)
{
	const struct profile *profile = policy_profile(broker.policy, workspace->record.profile);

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
	const struct directory directory = directory_of(workspace->id, "");

	workspace->used_unix_ms = clock_ms(CLOCK_REALTIME);
	workspace->spared_until_ms = 0;
	record_touch(directory.path);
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

static int mark_removed(const struct workspace *workspace, struct error *err)
{
	const struct directory from = directory_of(workspace->id, "");
	const struct directory to = directory_of(workspace->id, REMOVED_SUFFIX);

	if (workspace_check_version(workspace, err) < 0)
		return -1;
	if (!workspace->is_stored)
		return 0;
	if (rename(from.path, to.path) < 0 && errno != ENOENT)
		return error_sys(err, "remove %s", from.path);
	/* A launcher looks for the mark as it ends, which only a ready sandbox's has yet to do. */
	if (!workspace->sandbox || workspace->sandbox->state != SANDBOX_READY)
		sweep_now();
	return 0;
}

int workspace_remove(struct workspace *workspace, struct error *err)
{
	if (mark_removed(workspace, err) < 0)
		return -1;
	if (workspace->sandbox)
		workspace->sandbox->workspace = NULL;
	forget(workspace);
	return 0;
}

static void record_departure(const struct workspace *workspace, struct account *owner,
			     const struct caller *caller)
{
	struct departure *departure = departed_add(owner);
	const struct record *record = &workspace->record;

	if (!departure)
		return;
	memcpy(departure->id, workspace->id, sizeof(departure->id));
	memcpy(departure->name, record->name, sizeof(departure->name));
	snprintf(departure->cause, sizeof(departure->cause), "%s",
		 !caller                    ? "its workspace went unused for the retention time"
		 : caller->account == owner ? "the sandbox was removed"
					    : "the sandbox was removed by an administrator");
	if (caller)
		return;
	memcpy(departure->profile, record->profile, sizeof(departure->profile));
	memcpy(departure->image, record->image, sizeof(departure->image));
	departure->limits = record->asked;
}

int workspace_remove_stopped(struct workspace *workspace, const struct caller *caller,
			     struct error *err)
{
	if (mark_removed(workspace, err) < 0)
		return -1;
	audit_workspace_removed(caller, workspace);
	if (!caller)
		log_line("workspace %s (\"%s\") of tenant %s is removed: its retention has run out",
			 workspace->id, workspace->record.name, workspace->record.tenant);
	for (size_t i = 0; account_at(i); i++)
		if (belongs_to(workspace, account_at(i)))
			record_departure(workspace, account_at(i), caller);
	forget(workspace);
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
				       .created_unix_ms = record->created_unix_ms,
				       .used_unix_ms = workspace->used_unix_ms,
				       .expires_unix_ms = expiry_of(workspace) } };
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
		} else if (workspace_remove_stopped(workspace, NULL, &err) < 0) {
			log_line("warning: %s; it is kept until the next reload", err.message);
			workspace->retention_ms = UNLIMITED;
		}
	}
	timer_set(timer, next ? 1 : pause_ms);
}

static int load_one(const char *id, struct error *err)
{
	const struct directory directory = directory_of(id, "");
	const struct directory mark = directory_of(id, "/" WORKSPACE_UNUSED);
	struct workspace *workspace;
	struct record record;
	uint64_t used_unix_ms;

	if (record_read(directory.path, &record, &used_unix_ms, err) < 0) {
		/* Short of memory or descriptors, going on would give its name away. */
		if (err->code != ERR_INVALID && err->errnum != ENOENT && err->errnum != EFBIG)
			return -1;
		if (err->errnum == ENOENT)
			rmdir(mark.path);
		if (rmdir(directory.path) < 0)
			log_line("warning: a workspace is left alone: %s", err->message);
		return 0;
	}
	if (!(workspace = enlist(id, &record, err)))
		return -1;
	workspace->is_stored = workspace->was_used = true;
	workspace->used_unix_ms = used_unix_ms;
	if (workspace_check_version(workspace, err) < 0)
		log_line("warning: %s", err->message);
	return 0;
}

int workspaces_load(struct error *err)
{
	const char *path = broker.workspaces_dir;
	struct stat status;
	DIR *listing;
	int result = 0;

	if (!(timer = evtimer_new(broker.loop, review, NULL)))
		return error_no_memory(err);
	if (lstat(path, &status) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "read %s", path);
	if (!host_is_our_directory(&status))
		return error_set(err, ERR_INVALID,
				 "%s must be a directory of this user's that nobody else can "
				 "write, and not a link",
				 path);
	if (!(listing = opendir(path)))
		return error_sys(err, "read %s", path);
	for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
		if (strlen(entry->d_name) == ID_LENGTH && text_is_made_of(entry->d_name, CHARS_HEX))
			result = load_one(entry->d_name, err);
	closedir(listing);
	workspaces_follow_policy();
	return result;
}

void workspaces_done(void)
{
	event_release(timer);
}
