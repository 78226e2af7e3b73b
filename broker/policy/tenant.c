#include "broker/policy/tenant.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stddef.h>
#include <stdio.h>

#include "common/wire/scratch.h"

static const char *default_profiles[] = { "default" };

static const struct tenant usual = {
	.profiles = { default_profiles, 1 },
	.limits = { [COUNTER_SANDBOXES] = 16,
		    [COUNTER_MEMORY] = UNLIMITED,
		    [COUNTER_MILLICPUS] = UNLIMITED,
		    [COUNTER_JOBS] = 128,
		    [COUNTER_RATE] = 1000,
		    [COUNTER_AUDIT_BYTES] = GIB,
		    [COUNTER_QUEUED] = UNLIMITED },
	.rate_period_ms = SECOND_MS,
	.max_workspaces = 16,
};

/* It has no neighbours to be kept from. */
struct tenant tenant_keyless(void)
{
	struct tenant tenant = usual;

	tenant.name = "local";
	tenant.is_admin = true;
	tenant.limits[COUNTER_JOBS] = tenant.limits[COUNTER_RATE] = UNLIMITED;
	return tenant;
}

/* The value is not quoted back, since it may be a key pasted by mistake. */
static int check_key(const char **text, struct arena *arena, struct error *err)
{
	const char *hex = after_prefix(*text, "sha256:");

	if (!hex || strlen(hex) != 64 || !text_is_made_of(hex, CHARS_HEX "ABCDEF"))
		return error_set(
			err, ERR_INVALID,
			"expected \"sha256:\" and 64 hex digits, as `cordon key new` prints");

	char *lower = arena_text(arena, hex, 64);

	for (size_t i = 0; lower && i < 64; i++)
		lower[i] = (char)tolower((unsigned char)lower[i]);
	*text = lower;
	return lower ? 0 : error_no_memory(err);
}

static int check_id(const char **text, struct arena *arena UNUSED, struct error *err)
{
	if (text_is_made_of(*text, CHARS_HEX))
		return 0;
	return error_set(err, ERR_INVALID, "\"%.64s\" is not an id from `cordon ls --all`", *text);
}

static int check_runtime_pattern(const char **text, struct arena *arena UNUSED, struct error *err)
{
	char sample[TARGET_MAX];
	struct runtime runtime;

	snprintf(sample, sizeof(sample), "%s", *text);
	for (char *star; (star = strchr(sample, '*'));)
		*star = 'x';
	if (streq(*text, "*") ||
	    (runtime_parse(sample, &runtime, err) == 0 && backend_is_attached(runtime.backend)))
		return 0;
	return error_set(err, ERR_INVALID,
			 "\"%.200s\" is not docker-container:ID, podman-container:ID or "
			 "ssh:TARGET, with * for any text",
			 *text);
}

/* NO_ID if there is none by that name. */
static int look_up(struct reader *reader, const char *name, bool is_group, uint32_t *id)
{
	if (!reader->looks_up && buffer_size(reader->found_ids) >= sizeof(*id)) {
		memcpy(id, buffer_bytes(reader->found_ids), sizeof(*id));
		buffer_consume(reader->found_ids, sizeof(*id));
		return 0;
	}

	const struct passwd *user = reader->looks_up && !is_group ? getpwnam(name) : NULL;
	const struct group *group = reader->looks_up && is_group ? getgrnam(name) : NULL;

	*id = user ? user->pw_uid : group ? group->gr_gid : NO_ID;
	return buffer_append(reader->found_ids, id, sizeof(*id)) < 0 ? error_no_memory(reader->err)
								     : 0;
}

static int find_id(struct reader *reader, const char *text, bool is_group, uint32_t *id)
{
	bool is_number = text_is_made_of(text, CHARS_DIGIT);
	uint64_t number;

	*id = NO_ID;
	if (is_number && quantity_parse(UNIT_COUNT, text, &number, reader->err) == 0)
		*id = (uint32_t)MIN(number, NO_ID);
	if (!is_number && look_up(reader, text, is_group, id) < 0)
		return -1;
	if (*id != NO_ID)
		return 0;
	return error_set(reader->err, is_number ? ERR_INVALID : ERR_NOT_FOUND,
			 "there is no %s \"%.64s\" on this machine", is_group ? "group" : "user",
			 text);
}

int read_ids(struct reader *reader, const struct node *node, void *target)
{
	struct ids *ids = target;
	struct strings texts;

	if (read_texts(reader, node, &texts) < 0 ||
	    !(ids->items = reader_expect_items(reader, node, NODE_LIST, sizeof(*ids->items))))
		return -1;
	for (size_t i = 0; i < texts.count; i++) {
		if (find_id(reader, texts.items[i], streq(node->key, "groups"),
			    &ids->items[ids->count]) == 0)
			ids->count++;
		else if (reader->err->code != ERR_NOT_FOUND)
			return reader_blame(reader, node);
		else if (!*reader->missing_name->message)
			error_set(reader->missing_name, ERR_INVALID, "%zu: %s: %s", node->line,
				  node->key, reader->err->message);
	}
	return 0;
}

static int read_rate(struct reader *reader, const struct node *node, void *target)
{
	struct tenant *tenant = target;
	uint64_t *count = &tenant->limits[COUNTER_RATE];
	char number[32];

	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;

	const char *per = node->text + strcspn(node->text, "/");

	snprintf(number, sizeof(number), "%.*s", (int)(per - node->text), node->text);
	tenant->rate_period_ms = !*per || streq(per, "/s") ? SECOND_MS
				 : streq(per, "/m")        ? MINUTE_MS
				 : streq(per, "/h")        ? HOUR_MS
							   : 0;
	*count = UNLIMITED;
	if (streq(node->text, "none") ||
	    (tenant->rate_period_ms &&
	     quantity_parse(UNIT_COUNT, number, count, reader->err) == 0 && *count))
		return 0;
	return reader_fail(reader, node,
			   "\"%.64s\" is not a rate such as 100/s, 600/m, 5000/h or none",
			   node->text);
}

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct tenant, member)
#define QUOTA(text, counter, ...) { KEY(text, read_quantity, limits[counter]), __VA_ARGS__ }
/* The keyless tenant has all but the first few. */
#define KEYED_ONLY 6

static const struct key tenant_keys[] = {
	{ KEY("keys", read_texts, keys), .check = check_key },
	{ KEY("retired_keys", read_texts, retired_keys), .check = check_key },
	{ KEY("groups", read_ids, groups) },
	{ KEY("per_user", read_bool, is_per_user) },
	{ KEY("admin", read_bool, is_admin) },
	{ KEY("profiles", read_texts, profiles) },

	{ KEY("uids", read_ids, uids) },
	{ KEY("adopt", read_texts, adopted), .check = check_id },
	{ KEY("runtimes", read_texts, runtimes), .check = check_runtime_pattern },
	QUOTA("max_sandboxes", COUNTER_SANDBOXES,   UNIT_COUNT,     1,             SANDBOXES_MAX),
	QUOTA("max_memory",    COUNTER_MEMORY,      UNIT_BYTES,     MEMORY_MIN,    UNLIMITED),
	QUOTA("max_cpus",      COUNTER_MILLICPUS,   UNIT_MILLICPUS, MILLICPUS_MIN, UNLIMITED),
	QUOTA("max_jobs",      COUNTER_JOBS,        UNIT_COUNT,     1,             HOST_JOBS_MAX / 2),
	QUOTA("max_audit",     COUNTER_AUDIT_BYTES, UNIT_BYTES,     AUDIT_BYTES_MIN, UNLIMITED),
	{ KEY("max_workspaces", read_quantity, max_workspaces), UNIT_COUNT, 0, SANDBOXES_MAX },
	{ .name = "max_rate", .read = read_rate },
	{ 0 },
};
/* clang-format on */

int read_keyless(struct reader *reader, const struct node *node, void *target)
{
	return read_map(reader, node, tenant_keys + KEYED_ONLY, target);
}

int read_tenants(struct reader *reader, const struct node *node, void *target)
{
	struct policy *policy = target;

	if (!(policy->tenants = reader_expect_names(reader, node, TENANTS_MAX, sizeof(usual))))
		return -1;
	for (const struct node *child = node->first; child; child = child->next) {
		struct tenant *tenant = &policy->tenants[policy->tenant_count++];

		*tenant = usual;
		tenant->name = child->key;
		if (read_map(reader, child, tenant_keys, tenant) < 0)
			return -1;
	}
	return 0;
}

static bool ids_overlap(struct ids a, struct ids b)
{
	for (size_t i = 0; i < a.count; i++)
		if (ids_contain(b, a.items[i]))
			return true;
	return false;
}

static bool keys_overlap(struct strings a, struct strings b)
{
	for (size_t i = 0; i < a.count; i++)
		if (strings_contain(b, a.items[i]))
			return true;
	return false;
}

const char *tenants_share(const struct tenant *a, const struct tenant *b)
{
	if (keys_overlap(a->keys, b->keys) || keys_overlap(a->keys, b->retired_keys) ||
	    keys_overlap(a->retired_keys, b->keys) ||
	    keys_overlap(a->retired_keys, b->retired_keys))
		return "key";
	return ids_overlap(a->uids, b->uids)       ? "uid"
	       : ids_overlap(a->groups, b->groups) ? "group"
						   : NULL;
}

static int check_tenant(struct reader *reader, const struct node *node, const struct policy *policy,
			const struct tenant *tenant)
{
	const struct node *place = document_child(node, "profiles") ?: node;

	if (!tenant->profiles.count)
		return reader_fail(reader, place, "needs at least one profile");
	for (size_t i = 0; i < tenant->profiles.count; i++) {
		const struct profile *profile = policy_profile(policy, tenant->profiles.items[i]);

		if (!profile)
			return reader_fail(reader, place, "there is no profile \"%.64s\"%s",
					   tenant->profiles.items[i],
					   place == node ? "; give the tenant `profiles`" : "");
		if (profile->names_user && !tenant->is_per_user)
			return reader_fail(reader, place,
					   "profile %s has " USER_MARK
					   ", so %s needs `per_user: true`",
					   profile->name, tenant->name);
	}
	if (keys_overlap(tenant->keys, tenant->retired_keys))
		return reader_fail(reader, document_child(node, "retired_keys"),
				   "a key here is still in `keys`, where it would be accepted");
	if (tenant->is_per_user && tenant->keys.count)
		return reader_fail(
			reader, document_child(node, "keys"),
			"a key names no user, so a per_user tenant has only uids and groups");
	for (const struct tenant *other = policy->tenants; other < tenant; other++)
		if (tenants_share(tenant, other))
			return reader_fail(reader, node, "shares a %s with %s",
					   tenants_share(tenant, other), other->name);
	return 0;
}

int tenants_check(struct reader *reader, const struct node *tenants, const struct policy *policy)
{
	const struct tenant *tenant = policy->tenants;

	for (const struct node *node = tenants->first; node; node = node->next)
		if (check_tenant(reader, node, policy, tenant++) < 0)
			return -1;
	return 0;
}
