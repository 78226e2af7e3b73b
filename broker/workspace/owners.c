#include "broker/workspace/owners.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/workspace/store.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/wire/state_dir.h"

#define OWNERS_VERSION 1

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

static const struct tenant *tenant_of(const struct policy *policy,
				      const struct workspace *workspace)
{
	for (size_t i = 0; i < policy->tenant_count; i++)
		if (streq(policy->tenants[i].name, workspace->record.tenant))
			return &policy->tenants[i];
	return NULL;
}

/* Whose it was, if that is not who has the name now. A per_user tenant's record names its user. */
static json_t *other_owner(const struct policy *policy, const struct workspace *workspace,
			   const json_t *stored, const json_t *tenants)
{
	const char *name = workspace->record.tenant;
	const struct tenant *tenant = tenant_of(policy, workspace);
	json_t *owner = json_object_get(json_object_get(stored, "withheld"), workspace->id)
				?: json_object_get(json_object_get(stored, "tenants"), name);

	if (*workspace->record.user || overlap(owner, json_object_get(tenants, name)) ||
	    (tenant && strings_contain(tenant->adopted, workspace->id)))
		return NULL;
	return owner;
}

/* A name must stand for one workspace, so one that comes back waits until its name is free. */
static bool is_name_taken(const struct workspace *returning, const json_t *was_withheld,
			  const json_t *withheld)
{
	const struct workspace *other;
	bool is_earlier = true;

	TAILQ_FOREACH(other, &workspaces, entry) {
		is_earlier &= other != returning;
		if (other != returning && streq(other->record.name, returning->record.name) &&
		    streq(other->record.tenant, returning->record.tenant) &&
		    !json_object_get(withheld, other->id) &&
		    (is_earlier || !json_object_get(was_withheld, other->id)))
			return true;
	}
	return false;
}

static json_t *revise(const struct policy *policy, const json_t *stored)
{
	const json_t *was_withheld = json_object_get(stored, "withheld");
	AUTO_JSON json_t *tenants = list_tenants(policy);
	AUTO_JSON json_t *withheld = json_object();
	const struct workspace *workspace;
	int failed = 0;

	TAILQ_FOREACH(workspace, &workspaces, entry) {
		json_t *owner = other_owner(policy, workspace, stored, tenants);

		failed |= owner && json_object_set(withheld, workspace->id, owner) < 0;
	}
	TAILQ_FOREACH(workspace, &workspaces, entry) {
		json_t *owner = json_object_get(was_withheld, workspace->id);

		if (owner && !json_object_get(withheld, workspace->id) &&
		    is_name_taken(workspace, was_withheld, withheld))
			failed |= json_object_set(withheld, workspace->id, owner) < 0;
	}
	return failed ? NULL
		      : json_pack("{si sO sO}", "version", OWNERS_VERSION, "tenants", tenants,
				  "withheld", withheld);
}

/* With no file, as after an upgrade, a name is all that there is to go by. */
static json_t *load(int dir, struct error *err)
{
	AUTO_FD int fd = openat(dir, OWNERS_FILE, O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };
	json_t *tenants, *withheld;
	int version = 0;

	if (fd < 0 && errno == ENOENT)
		return json_null();
	if (fd < 0 || read_all(fd, &text, GIB) < 0) {
		error_sys(err, "read %s/" OWNERS_FILE, broker.temporary_dir);
		return NULL;
	}

	AUTO_JSON json_t *stored =
		json_loadb((const char *)buffer_bytes(&text), buffer_size(&text), 0, NULL);

	if (json_unpack(stored, "{si so so}", "version", &version, "tenants", &tenants, "withheld",
			&withheld) == 0 &&
	    version == OWNERS_VERSION)
		return json_incref(stored);
	error_set(err, ERR_INVALID,
		  "%s/" OWNERS_FILE " is damaged, or a later release's; without it, each workspace "
		  "would go to whoever has its tenant's name",
		  broker.temporary_dir);
	return NULL;
}

static int save(int dir, const json_t *owners, struct error *err)
{
	AUTO_FREE char *text = json_dumps(owners, JSON_COMPACT);
	AUTO_FD int fd = openat(dir, OWNERS_FILE DRAFT_SUFFIX,
				O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (!text || fd < 0 || write_all(fd, text, strlen(text)) < 0 || fsync(fd) < 0 ||
	    renameat(dir, OWNERS_FILE DRAFT_SUFFIX, dir, OWNERS_FILE) < 0 || fsync(dir) < 0)
		return error_sys(err, "write %s/" OWNERS_FILE, broker.temporary_dir);
	return 0;
}

int owners_follow(const struct policy *policy, struct error *err)
{
	AUTO_FD int dir = open(broker.temporary_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return error_sys(err, "open %s", broker.temporary_dir);

	AUTO_JSON json_t *stored = load(dir, err);
	AUTO_JSON json_t *owners = stored ? revise(policy, stored) : NULL;
	struct workspace *workspace;

	if (!owners)
		return stored ? error_no_memory(err) : -1;
	if (!json_equal(stored, owners) && save(dir, owners, err) < 0)
		return -1;
	TAILQ_FOREACH(workspace, &workspaces, entry) {
		workspace->is_withheld =
			json_object_get(json_object_get(owners, "withheld"), workspace->id);
		if (workspace->is_withheld && tenant_of(policy, workspace))
			log_line(
				"warning: workspace %s (\"%s\") is withheld from tenant %s, since "
				"it was made under other keys; to hand it over, list its id in the "
				"tenant's `adopt`, while no other has its name",
				workspace->id, workspace->record.name, workspace->record.tenant);
	}
	return 0;
}
