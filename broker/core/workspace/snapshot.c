#include "broker/core/workspace/snapshot.h"

#include <inttypes.h>

#include "broker/core/accounts/quota.h"
#include "broker/core/base/core.h"
#include "broker/core/workspace/record.h"
#include "common/base/units.h"
#include "common/wire/codec.h"
#include "common/wire/state_dir.h"

struct snapshots snapshots = TAILQ_HEAD_INITIALIZER(snapshots);

static void (*on_erased)(void); /* NULL until it has started */

void snapshot_tell_store(struct snapshot_info info, enum snapshot_op op, struct store_wait *wait)
{
	info.op = op;
	store_send(&(struct msg){ MSG_SNAPSHOT_RECORD, .snapshot = info }, wait);
}

struct snapshot *snapshot_with_id(const char *id)
{
	struct snapshot *snapshot = NULL;

	if (id && *id)
		TAILQ_FOREACH(snapshot, &snapshots, entry)
			if (streq(snapshot->info.id, id))
				break;
	return snapshot;
}

static void on_marked(void *owner UNUSED, struct store_outcome outcome UNUSED)
{
	on_erased();
}

static bool is_unwanted(const struct snapshot *snapshot)
{
	return on_erased && snapshot && snapshot->info.is_deleted && !snapshot->holders &&
	       snapshot->info.record.version <= SNAPSHOT_VERSION;
}

/* A child before its parent, so that no crash leaves one without the other. */
static void collect(struct snapshot *snapshot)
{
	static struct store_wait marking;

	if (!is_unwanted(snapshot))
		return;
	for (struct snapshot *parent; is_unwanted(snapshot); snapshot = parent) {
		if ((parent = snapshot->parent))
			parent->holders--;
		snapshot_tell_store(snapshot->info, SNAPSHOT_ERASE, NULL);
		TAILQ_REMOVE(&snapshots, snapshot, entry);
		host_account.counters[COUNTER_SNAPSHOTS]--;
		host_account.counters[COUNTER_SNAPSHOT_BYTES] -= snapshot->info.size;
		arena_done(&snapshot->texts);
		free(snapshot);
	}
	store_cancel(&marking);
	store_await(&marking, on_marked, NULL);
}

void snapshot_hold(struct snapshot **holder, struct snapshot *snapshot)
{
	struct snapshot *earlier = *holder;

	if ((*holder = snapshot))
		snapshot->holders++;
	if (earlier)
		earlier->holders--;
	collect(earlier);
}

struct snapshot *snapshot_add(const struct snapshot_info *info, struct error *err)
{
	struct snapshot *snapshot = calloc(1, sizeof(*snapshot)), *before;
	struct msg copy = { MSG_SNAPSHOT_RECORD, .snapshot = *info };

	if (!snapshot || msg_copy(&copy, &snapshot->texts, &copy, err) < 0) {
		error_no_memory(err);
		if (snapshot)
			arena_done(&snapshot->texts);
		free(snapshot);
		return NULL;
	}
	snapshot->info = copy.snapshot;
	if (on_erased)
		snapshot_hold(&snapshot->parent, snapshot_with_id(info->record.snapshot));
	/* By age, since the store lists them in no order. */
	TAILQ_FOREACH_REVERSE(before, &snapshots, snapshots, entry)
	if (before->info.record.created_unix_ms <= info->record.created_unix_ms)
		break;
	if (before)
		TAILQ_INSERT_AFTER(&snapshots, before, snapshot, entry);
	else
		TAILQ_INSERT_HEAD(&snapshots, snapshot, entry);
	host_account.counters[COUNTER_SNAPSHOTS]++;
	host_account.counters[COUNTER_SNAPSHOT_BYTES] += info->size;
	return snapshot;
}

void snapshots_start(void (*erased)(void))
{
	struct snapshot *snapshot;

	TAILQ_FOREACH(snapshot, &snapshots, entry)
		snapshot_hold(&snapshot->parent, snapshot_with_id(snapshot->info.record.snapshot));
	on_erased = erased;
	/* Each is held until the next is, since erasing one can erase any other. */
	snapshot = NULL;
	for (snapshot_hold(&snapshot, TAILQ_FIRST(&snapshots)); snapshot;)
		snapshot_hold(&snapshot, TAILQ_NEXT(snapshot, entry));
}

static bool belongs_to(const struct snapshot *snapshot, const struct account *account)
{
	return !snapshot->is_withheld && record_belongs_to(&snapshot->info.record, account);
}

bool snapshot_is_visible(const struct snapshot *snapshot, const struct account *account)
{
	return !snapshot->info.is_deleted && belongs_to(snapshot, account);
}

struct snapshot *snapshot_find(const struct account *account, const char *wanted, struct error *err)
{
	struct snapshot *snapshot = snapshot_with_id(wanted);

	if (snapshot && snapshot_is_visible(snapshot, account))
		return snapshot;
	TAILQ_FOREACH(snapshot, &snapshots, entry)
		if (*wanted && streq(snapshot->info.record.name, wanted) &&
		    snapshot_is_visible(snapshot, account))
			return snapshot;
	error_set(err, ERR_NOT_FOUND, "there is no snapshot \"%s\"", wanted);
	return NULL;
}

static int check_version(const struct snapshot *snapshot, struct error *err)
{
	if (snapshot->info.record.version <= SNAPSHOT_VERSION)
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "snapshot %s is in format %" PRIu64
			 ", and this release knows only up to %d; "
			 "it is left as it is, for a later release of Cordon",
			 snapshot->info.id, snapshot->info.record.version, SNAPSHOT_VERSION);
}

int snapshot_list_layers(const struct snapshot *snapshot, struct strings *ids, struct error *err)
{
	for (ids->count = 0; snapshot; snapshot = snapshot->parent) {
		if (check_version(snapshot, err) < 0)
			return -1;
		if (ids->count == SNAPSHOT_LAYERS_MAX ||
		    (!snapshot->parent && *snapshot->info.record.snapshot))
			return error_set(
				err, ERR_UNAVAILABLE,
				"snapshot: it lies on %s, which is missing from the server's disk",
				snapshot->info.record.snapshot);
		if (snapshot->info.is_layer)
			ids->items[ids->count++] = snapshot->info.id;
	}
	return 0;
}

int snapshot_check_use(const struct snapshot *snapshot, const struct sandbox_config *config,
		       bool is_resumed, struct error *err)
{
	const struct profile *profile = config->profile;

	if (!snapshot)
		return 0;
	if (backend_is_attached(config->backend))
		return error_set(err, ERR_DENIED, "snapshot: the %s backend takes none",
				 backend_names[config->backend]);
	if (snapshot->info.is_layer && !config_takes_layers(core.policy, config))
		return error_set(
			err, ERR_CONFLICT,
			"snapshot: it was taken on the local backend under root, and needs that");
	if (snapshot->info.has_root != (profile->root == ROOT_WRITABLE) && !is_resumed)
		return error_set(
			err, snapshot->info.has_root ? ERR_DENIED : ERR_CONFLICT,
			"snapshot: it was taken under `root: %s`, which profile %s does not have",
			snapshot->info.has_root ? "writable" : "read-only", profile->name);
	return is_resumed ? 0 : decide_snapshots(profile, err);
}

void snapshots_count(struct account *account)
{
	const struct snapshot *snapshot;

	account->counters[COUNTER_SNAPSHOTS] = account->counters[COUNTER_SNAPSHOT_BYTES] = 0;
	TAILQ_FOREACH(snapshot, &snapshots, entry)
		if (belongs_to(snapshot, account)) {
			account->counters[COUNTER_SNAPSHOTS]++;
			account->counters[COUNTER_SNAPSHOT_BYTES] += snapshot->info.size;
		}
}

#define ABOUT_HELD                                                                                 \
	"; delete a snapshot, or remove the sandboxes that lie on one. Each fork lies on one "     \
	"that is not listed, and a deleted one counts while anything lies on it"

int snapshots_refuse_size(struct account *account, struct error *err)
{
	snapshots_count(account);
	return error_set(err, ERR_OVER_QUOTA,
			 "max_snapshot_bytes: you hold %s of your %s, and this snapshot needs more "
			 "than the rest%s",
			 QUANTITY(UNIT_BYTES, account->counters[COUNTER_SNAPSHOT_BYTES]),
			 QUANTITY(UNIT_BYTES, quota_limit(account, COUNTER_SNAPSHOT_BYTES)),
			 account->counters[COUNTER_SNAPSHOTS] ? ABOUT_HELD : "");
}

int snapshots_find_room(struct account *account, uint64_t coming, uint64_t *bytes,
			struct error *err)
{
	uint64_t most = quota_limit(account, COUNTER_SNAPSHOT_BYTES);

	snapshots_count(account);
	if (account->counters[COUNTER_SNAPSHOTS] + coming >=
	    quota_limit(account, COUNTER_SNAPSHOTS))
		return error_set(err, ERR_OVER_QUOTA, "max_snapshots: you have all %" PRIu64 "%s",
				 quota_limit(account, COUNTER_SNAPSHOTS),
				 account->counters[COUNTER_SNAPSHOTS] ? ABOUT_HELD : "");
	if (host_account.counters[COUNTER_SNAPSHOTS] >= SNAPSHOTS_MAX)
		return error_set(err, ERR_UNAVAILABLE, "the server has its limit of %d snapshots",
				 SNAPSHOTS_MAX);
	*bytes = most - MIN(most, account->counters[COUNTER_SNAPSHOT_BYTES]);
	return *bytes ? 0 : snapshots_refuse_size(account, err);
}

int snapshot_delete(struct snapshot *snapshot, struct store_wait *wait, struct error *err)
{
	if (check_version(snapshot, err) < 0 || store_check(err) < 0)
		return -1;
	snapshot->info.is_deleted = true;
	snapshot_tell_store(snapshot->info, SNAPSHOT_DELETE, wait);
	return 0;
}
