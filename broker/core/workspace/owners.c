#include "broker/core/workspace/owners.h"

#include <inttypes.h>

#include "broker/core/workspace/workspace.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/wire/state_dir.h"

#define OWNERS_VERSION 1

static struct buffer loaded;
static bool has_file;

/* As the store has it, or will. */
static json_t *present;

static int add_keys(json_t *set, struct strings keys)
{
	int failed = 0;

	for (size_t i = 0; i < keys.count; i++)
		failed |= json_array_append_new(set, json_sprintf("sha256:%s", keys.items[i]));
	return failed;
}

static int add_ids(json_t *set, const char *kind, struct ids ids)
{
	int failed = 0;

	for (size_t i = 0; i < ids.count; i++)
		failed |=
			json_array_append_new(set, json_sprintf("%s:%" PRIu32, kind, ids.items[i]));
	return failed;
}

/* For each tenant, all that stands for it. NULL if memory ran out. */
static json_t *list_tenants(const struct policy *policy)
{
	AUTO_JSON json_t *all = json_object();

	for (size_t i = 0; i < policy->tenant_count; i++) {
		const struct tenant *tenant = &policy->tenants[i];
		json_t *set = policy->is_keyless ? json_pack("[s]", "keyless") : json_array();

		if (json_object_set_new(all, tenant->name, set) < 0 ||
		    add_keys(set, tenant->keys) < 0 || add_keys(set, tenant->retired_keys) < 0 ||
		    add_ids(set, "uid", tenant->uids) < 0 ||
		    add_ids(set, "gid", tenant->groups) < 0)
			return NULL;
	}
	return json_incref(all);
}

static bool overlap(const json_t *a, const json_t *b)
{
	for (size_t i = 0; i < json_array_size(a); i++)
		for (size_t j = 0; j < json_array_size(b); j++)
			if (json_equal(json_array_get(a, i), json_array_get(b, j)))
				return true;
	return false;
}

/* A workspace or a snapshot. */
struct possession {
	const char *kind, *id;
	const struct record *record;
	bool *is_withheld;
	bool has_name; /* by which it can be found */
};

struct possessions {
	struct possession *items;
	size_t count;
};

/* `items` is NULL if memory ran out. */
static struct possessions list_possessions(struct arena *arena)
{
	struct possessions all = { .count = host_account.counters[COUNTER_SNAPSHOTS] };
	struct workspace *workspace;
	struct snapshot *snapshot;

	TAILQ_FOREACH(workspace, &workspaces, entry)
		all.count++;

	struct possession *next = all.items = arena_alloc(arena, all.count + 1, sizeof(*next));

	if (!next)
		return all;
	TAILQ_FOREACH(workspace, &workspaces, entry)
		*next++ = (struct possession){ "workspace", workspace->id, &workspace->record,
					       &workspace->is_withheld, true };
	TAILQ_FOREACH(snapshot, &snapshots, entry)
		*next++ = (struct possession){ "snapshot", snapshot->info.id,
					       &snapshot->info.record, &snapshot->is_withheld,
					       !snapshot->info.is_deleted &&
						       *snapshot->info.record.name };
	return all;
}

/* Whose it was, if that is not who has the name now. A per_user tenant's record names its user. */
static json_t *other_owner(const struct possession *it, const json_t *stored, const json_t *tenants)
{
	const char *name = it->record->tenant;
	const struct tenant *tenant = policy_tenant(core.policy, name);
	json_t *owner = json_object_get(json_object_get(stored, "withheld"), it->id)
				?: json_object_get(json_object_get(stored, "tenants"), name);

	if (*it->record->user || overlap(owner, json_object_get(tenants, name)) ||
	    (tenant && strings_contain(tenant->adopted, it->id)))
		return NULL;
	return owner;
}

/* A name must stand for one of a kind, so one that comes back waits until its name is free. */
static bool is_name_taken(struct possessions all, const struct possession *returning,
			  const json_t *was_withheld, const json_t *withheld)
{
	for (const struct possession *other = all.items; other < all.items + all.count; other++)
		if (other != returning && other->has_name && returning->has_name &&
		    streq(other->kind, returning->kind) &&
		    streq(other->record->name, returning->record->name) &&
		    streq(other->record->tenant, returning->record->tenant) &&
		    !json_object_get(withheld, other->id) &&
		    (other < returning || !json_object_get(was_withheld, other->id)))
			return true;
	return false;
}

static json_t *revise(struct possessions all, const json_t *stored)
{
	const json_t *was_withheld = json_object_get(stored, "withheld");
	AUTO_JSON json_t *tenants = list_tenants(core.policy);
	AUTO_JSON json_t *withheld = json_object();
	int failed = 0;

	for (const struct possession *each = all.items; each < all.items + all.count; each++) {
		json_t *owner = other_owner(each, stored, tenants);

		failed |= owner && json_object_set(withheld, each->id, owner) < 0;
	}
	for (const struct possession *each = all.items; each < all.items + all.count; each++) {
		json_t *owner = json_object_get(was_withheld, each->id);

		if (owner && !json_object_get(withheld, each->id) &&
		    is_name_taken(all, each, was_withheld, withheld))
			failed |= json_object_set(withheld, each->id, owner) < 0;
	}
	return failed ? NULL
		      : json_pack("{si sO sO}", "version", OWNERS_VERSION, "tenants", tenants,
				  "withheld", withheld);
}

int owners_load(struct slice piece, struct error *err)
{
	has_file = true;
	return buffer_append(&loaded, piece.bytes, piece.size) < 0 ? error_no_memory(err) : 0;
}

/* With no file, as after an upgrade, a name is all that there is to go by. */
static json_t *parse(struct error *err)
{
	AUTO_JSON json_t *stored =
		json_loadb((const char *)buffer_bytes(&loaded), buffer_size(&loaded), 0, NULL);
	json_t *tenants, *withheld;
	int version = 0;

	buffer_done(&loaded);
	if (!has_file)
		return json_null();
	if (json_unpack(stored, "{si so so}", "version", &version, "tenants", &tenants, "withheld",
			&withheld) == 0 &&
	    version == OWNERS_VERSION)
		return json_incref(stored);
	error_set(err, ERR_INVALID,
		  "%s/" OWNERS_FILE " is damaged, or a later release's; without it, each workspace "
		  "would go to whoever has its tenant's name",
		  core.server.store_dir);
	return NULL;
}

/* With an older file, the next start withholds more than it need, and never less. */
static void on_saved(void *owner UNUSED, struct store_outcome outcome)
{
	if (outcome.failure)
		log_line("warning: %s", outcome.failure->message);
}

static int save(const json_t *owners)
{
	static struct store_wait wait;
	AUTO_FREE char *text = json_dumps(owners, JSON_COMPACT);
	struct msg piece = { MSG_OWNERS, .bytes = { (const uint8_t *)text } };

	if (!text)
		return -1;
	store_cancel(&wait);
	do {
		piece.bytes.bytes += piece.bytes.size;
		piece.bytes.size = strnlen((const char *)piece.bytes.bytes, MIB);
	} while (store_send(&piece, &wait) && piece.bytes.size);
	store_await(&wait, on_saved, NULL);
	return 0;
}

int owners_follow_policy(struct error *err)
{
	AUTO_JSON json_t *stored = present ?: parse(err);
	AUTO_ARENA struct arena arena = { 0 };
	const struct possessions all = list_possessions(&arena);
	json_t *owners = present = stored && all.items ? revise(all, stored) : NULL;

	if (!owners || (!json_equal(stored, owners) && save(owners) < 0))
		return stored ? error_no_memory(err) : -1;
	for (const struct possession *each = all.items; each < all.items + all.count; each++) {
		*each->is_withheld = json_object_get(json_object_get(owners, "withheld"), each->id);
		if (*each->is_withheld && policy_tenant(core.policy, each->record->tenant))
			log_line("warning: %s %s (\"%s\") is withheld from tenant %s, since it was "
				 "made under other keys; to hand it over, list its id in the "
				 "tenant's `adopt`, while no other has its name",
				 each->kind, each->id, each->record->name, each->record->tenant);
	}
	return 0;
}
