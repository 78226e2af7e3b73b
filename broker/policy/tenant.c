#include "broker/policy/tenant.h"

#include "broker/policy/secrets.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stddef.h>
#include <stdio.h>

#include "common/base/io.h"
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
		    [COUNTER_SNAPSHOTS] = 1024,
		    [COUNTER_SNAPSHOT_BYTES] = 16 * GIB,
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
static void read_key(struct reader *reader, const struct node *node, void *target)
{
	const char *hex = after_prefix(node->text, "sha256:") ?: "";
	char *lower = arena_text(reader->arena, hex, strlen(hex));

	read_text(reader, node, target);
	if (strlen(hex) != 64 || !text_is_made_of(hex, CHARS_HEX "ABCDEF"))
		reader_fail(reader, node,
			    "expected \"sha256:\" and 64 hex digits, as `cordon key new` prints");
	for (size_t i = 0; lower && lower[i]; i++)
		lower[i] = (char)tolower((unsigned char)lower[i]);
	*(const char **)target = lower;
}

static void read_adopted(struct reader *reader, const struct node *node, void *target)
{
	*(const char **)target =
		reader_require(reader, node, text_is_made_of(node->text, CHARS_HEX),
			       "an id from `cordon ls --all`");
}

static bool is_runtime_pattern(const char *text)
{
	char sample[TARGET_MAX];
	struct runtime runtime;
	struct error unused;

	snprintf(sample, sizeof(sample), "%s", text);
	for (char *star; (star = strchr(sample, '*'));)
		*star = 'x';
	return streq(text, "*") || (runtime_parse(sample, &runtime, &unused) == 0 &&
				    backend_is_attached(runtime.backend));
}

static void read_pattern(struct reader *reader, const struct node *node, void *target)
{
	*(const char **)target = reader_require(
		reader, node, is_runtime_pattern(node->text),
		"docker-container:ID, podman-container:ID or ssh:TARGET, with * for any text");
}

/* NO_ID if there is none by that name. */
static uint32_t look_up(struct reader *reader, const struct node *node, bool is_group)
{
	uint32_t id = NO_ID;

	if (!reader->known_ids) {
		const struct passwd *user = is_group ? NULL : getpwnam(node->text);
		const struct group *group = is_group ? getgrnam(node->text) : NULL;

		id = user ? user->pw_uid : group ? group->gr_gid : NO_ID;
		if (buffer_append(&reader->found_ids, &id, sizeof(id)) < 0)
			reader_fail(reader, node, "out of memory");
	} else if (reader->known_ids->size >= sizeof(id)) {
		memcpy(&id, reader->known_ids->bytes, sizeof(id));
		*reader->known_ids = slice_after(*reader->known_ids, sizeof(id));
	}
	return id;
}

static void read_id(struct reader *reader, const struct node *node, void *target)
{
	bool is_group = streq(node->key, "groups");
	bool is_number = text_is_made_of(node->text, CHARS_DIGIT);
	uint64_t number = NO_ID;
	uint32_t *id = target;
	const char *text;

	read_text(reader, node, &text);
	if (is_number)
		quantity_parse(UNIT_COUNT, text, &number, &reader->cause);
	*id = is_number ? (uint32_t)MIN(number, NO_ID) : look_up(reader, node, is_group);
	if (*id != NO_ID)
		return;
	error_set(&reader->cause, ERR_INVALID, "there is no %s \"%.64s\" on this machine",
		  is_group ? "group" : "user", text);
	if (is_number)
		reader_blame(reader, node);
	else if (!*reader->missing_name->message)
		error_set(reader->missing_name, ERR_INVALID, "%zu: %s: %s", node->line, node->key,
			  reader->cause.message);
}

void read_ids(struct reader *reader, const struct node *node, void *target)
{
	struct ids *ids = target;

	ids->items = read_list(reader, node, sizeof(*ids->items), read_id);
	for (size_t i = 0; reader_is_sound(reader) && i < node->count; i++)
		if (ids->items[i] != NO_ID)
			ids->items[ids->count++] = ids->items[i];
}

static void read_rate(struct reader *reader, const struct node *node, void *target)
{
	struct tenant *tenant = target;
	uint64_t *count = &tenant->limits[COUNTER_RATE];
	const char *per = strchrnul(node->text, '/');
	const char *number = FORMAT("%.*s", (int)(per - node->text), node->text);

	tenant->rate_period_ms = !*per || streq(per, "/s") ? SECOND_MS
				 : streq(per, "/m")        ? MINUTE_MS
				 : streq(per, "/h")        ? HOUR_MS
							   : 0;
	*count = UNLIMITED;
	if (!streq(node->text, "none"))
		reader_require(reader, node,
			       tenant->rate_period_ms &&
				       quantity_parse(UNIT_COUNT, number, count, &reader->cause) ==
					       0 &&
				       *count,
			       "a rate such as 100/s, 600/m, 5000/h or none");
}

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct tenant, member)
#define QUOTA(text, counter, ...) { KEY(text, read_quantity, limits[counter]), __VA_ARGS__ }
/* The keyless tenant has all but the first few. */
#define KEYED_ONLY 7

const struct key tenant_keys[] = {
	{ KEY("keys", read_texts, keys), .item = read_key },
	{ KEY("retired_keys", read_texts, retired_keys), .item = read_key },
	{ KEY("groups", read_ids, groups) },
	{ KEY("per_user", read_bool, is_per_user) },
	{ KEY("admin", read_bool, is_admin) },
	{ KEY("metrics_only", read_bool, is_metrics_only) },
	{ KEY("profiles", read_texts, profiles) },

	{ KEY("uids", read_ids, uids) },
	{ KEY("adopt", read_texts, adopted), .item = read_adopted },
	{ KEY("credentials", read_secrets, secrets) },
	{ KEY("runtimes", read_texts, runtimes), .item = read_pattern },
	QUOTA("max_sandboxes", COUNTER_SANDBOXES,   UNIT_COUNT,     1,             SANDBOXES_MAX),
	QUOTA("max_memory",    COUNTER_MEMORY,      UNIT_BYTES,     MEMORY_MIN,    UNLIMITED),
	QUOTA("max_cpus",      COUNTER_MILLICPUS,   UNIT_MILLICPUS, MILLICPUS_MIN, UNLIMITED),
	QUOTA("max_jobs",      COUNTER_JOBS,        UNIT_COUNT,     1,             HOST_JOBS_MAX / 2),
	QUOTA("max_audit",     COUNTER_AUDIT_BYTES, UNIT_BYTES,     AUDIT_BYTES_MIN, UNLIMITED),
	QUOTA("max_snapshots", COUNTER_SNAPSHOTS,   UNIT_COUNT,     0,             SNAPSHOTS_MAX / 4),
	QUOTA("max_snapshot_bytes", COUNTER_SNAPSHOT_BYTES, UNIT_BYTES, 0,         UNLIMITED),
	{ KEY("max_workspaces", read_quantity, max_workspaces), UNIT_COUNT, 0, SANDBOXES_MAX },
	{ .name = "max_rate", .read = read_rate },
	{ 0 },
};
/* clang-format on */

void read_keyless(struct reader *reader, const struct node *node, void *target)
{
	read_map(reader, node, tenant_keys + KEYED_ONLY, target);
}

static void read_tenant(struct reader *reader, const struct node *node, void *target)
{
	struct tenant *tenant = target;

	*tenant = usual;
	tenant->name = node->key;
	read_map(reader, node, tenant_keys, tenant);
	if (tenant->is_metrics_only)
		tenant->profiles = (struct strings){ default_profiles, 0 };
}

void read_tenants(struct reader *reader, const struct node *node, void *target)
{
	struct policy *policy = target;

	policy->tenants = read_named(reader, node, TENANTS_MAX, sizeof(usual), read_tenant);
	policy->tenant_count = node->count;
}

static bool ids_overlap(struct ids a, struct ids b)
{
	for (size_t i = 0; i < a.count; i++)
		if (ids_contain(b, a.items[i]))
			return true;
	return false;
}

bool keys_overlap(struct strings a, struct strings b)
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
