#include "broker/policy/load.h"

#include <sodium.h>
#include <stddef.h>
#include <stdio.h>

#include "broker/policy/egress.h"
#include "broker/policy/profile.h"
#include "broker/policy/tenant.h"
#include "common/wire/journal.h"
#include "common/wire/scratch.h"

static int check_origin(const char **text, struct arena *arena UNUSED, struct error *err)
{
	const char *host = after_prefix(*text, "https://") ?: after_prefix(*text, "http://");

	if ((host && strlen(host) < 300 && text_is_made_of(host, CHARS_ALNUM ".-_:[]")) ||
	    streq(*text, "localhost") || streq(*text, "*"))
		return 0;
	return error_set(
		err, ERR_INVALID,
		"\"%.200s\" is not an origin such as https://app.example.com, with no path", *text);
}

static int read_prefix(struct reader *reader, const struct node *node, void *target)
{
	const char **prefix = target;

	if (read_path(reader, node, target) < 0)
		return -1;
	if (!text_is_made_of(*prefix, CHARS_ALNUM "/._~-"))
		return reader_fail(reader, node,
				   "\"%.200s\" has more than letters, digits and /._~-", *prefix);
	*prefix += streq(*prefix, "/");
	return 0;
}

static int read_uid_range(struct reader *reader, const struct node *node, void *target)
{
	struct uid_range *range = target;
	const char *dash = strchr(node->text, '-');
	char first[32];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(node->text, "-"), node->text);
	if (dash && quantity_parse(UNIT_COUNT, first, &range->first, reader->err) == 0 &&
	    quantity_parse(UNIT_COUNT, dash + 1, &range->last, reader->err) == 0 &&
	    range->first >= 1000 && range->first < range->last && range->last <= INT32_MAX)
		return 0;
	return reader_fail(reader, node,
			   "\"%.64s\" is not a range such as 40000-59999, rising from 1000 or more",
			   node->text);
}

static int read_profiles(struct reader *reader, const struct node *node, void *target)
{
	struct policy *policy = target;

	if (!(policy->profiles =
		      reader_expect_names(reader, node, PROFILES_MAX, sizeof(*policy->profiles))))
		return -1;
	for (const struct node *child = node->first; child; child = child->next)
		if (profile_read(reader, child, &policy->profiles[policy->profile_count++]) < 0)
			return -1;
	return 0;
}

static int read_tls(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "certificate", read_path, offsetof(struct tls, certificate_path) },
		{ "key", read_path, offsetof(struct tls, key_path) },
		{ 0 },
	};
	struct tls *tls = target;

	if (read_map(reader, node, keys, tls) < 0)
		return -1;
	if (!tls->certificate_path || !tls->key_path)
		return reader_fail(reader, node, "it needs both `certificate` and `key`");
	return 0;
}

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct policy, member)

static const struct key host_keys[] = {
	{ KEY("max_sandboxes", read_quantity, host_limits[COUNTER_SANDBOXES]), UNIT_COUNT, 1, SANDBOXES_MAX },
	{ KEY("max_memory", read_quantity, host_limits[COUNTER_MEMORY]), UNIT_BYTES, MEMORY_MIN, UNLIMITED },
	{ KEY("max_cpus", read_quantity, host_limits[COUNTER_MILLICPUS]), UNIT_MILLICPUS, MILLICPUS_MIN, UNLIMITED },
	{ KEY("max_queue", read_quantity, host_limits[COUNTER_QUEUED]), UNIT_COUNT, 0, QUEUED_MAX },
	{ KEY("max_wait", read_quantity, max_wait_ms), UNIT_MS, 1, HOUR_MS },
	{ 0 },
};
/* clang-format on */

static int read_host(struct reader *reader, const struct node *node, void *policy)
{
	return read_map(reader, node, host_keys, policy);
}

static const struct key policy_keys[] = {
	{ KEY("version", read_quantity, version), UNIT_COUNT, 1, 1 },
	{ KEY("listen", read_texts, listen) },
	{ KEY("state_dir", read_path, state_dir) },
	{ KEY("uid_range", read_uid_range, uid_range) },
	{ KEY("origins", read_texts, origins), .check = check_origin, .max_items = ORIGINS_MAX },
	{ KEY("api_prefix", read_prefix, api_prefix) },
	{ KEY("tools_route", read_bool, has_tools_route) },
	{ KEY("docker_socket", read_path, docker_socket) },
	{ KEY("podman_socket", read_path, podman_socket) },
	{ KEY("ssh_config", read_path, ssh_config) },
	{ KEY("tls", read_tls, tls) },
	{ KEY("egress_proxy", read_egress_proxy, egress_proxy) },
	{ "host", read_host },
	{ KEY("drain", read_quantity, drain_ms), UNIT_MS, 0, UNLIMITED },
	{ KEY("keyless", read_keyless, keyless) },
	{ "profiles", read_profiles },
	{ "tenants", read_tenants },
	{ 0 },
};

static int read_policy(struct reader *reader, const struct node *root, struct policy *policy)
{
	if (read_map(reader, root, policy_keys, policy) < 0)
		return -1;
	if (!policy->version)
		return reader_fail(reader, root, "`version: 1` is missing");
	if (!policy->profile_count)
		return reader_fail(reader, root, "`profiles` is missing");

	const struct node *tenants = document_child(root, "tenants");
	const struct node *listen = document_child(root, "listen") ?: root;

	if (tenants && document_child(root, "keyless"))
		return reader_fail(reader, document_child(root, "keyless"),
				   "it is for a policy with no tenants");
	if (!tenants && policy_make_keyless(policy, reader->err) < 0)
		return -1;
	if (tenants && tenants_check(reader, tenants, policy) < 0)
		return -1;
	if (policy->listen.count == 0 || policy->listen.count > LISTENERS_MAX)
		return reader_fail(reader, listen, "has %zu addresses, and needs 1 to %d",
				   policy->listen.count, LISTENERS_MAX);
	for (size_t i = 0; i < policy->listen.count; i++)
		if (policy_check_listen(policy, policy->listen.items[i], reader->err) < 0)
			return reader_blame(reader, listen);
	return 0;
}

static struct slice copy_of(struct slice bytes, struct arena *arena)
{
	bytes.bytes = (const uint8_t *)arena_text(arena, (const char *)bytes.bytes, bytes.size);
	return bytes;
}

/* `found_ids` is NULL if names are to be looked up. */
static int parse(struct policy *policy, struct slice yaml, const char *source,
		 const struct slice *found_ids, struct error *err)
{
	static const char *default_listen[] = { "127.0.0.1:7420" };
	AUTO_BUFFER struct buffer ids = { 0 };
	struct reader reader = { .arena = &policy->arena,
				 .err = err,
				 .missing_name = &policy->missing_name,
				 .found_ids = &ids,
				 .looks_up = !found_ids };
	uint8_t hash[crypto_hash_sha256_BYTES];

	*policy = (struct policy){
		.listen = { default_listen, 1 },
		.uid_range = { 40000, 59999 },
		/* A node counts processes by uid, and many servers choose for it. */
		.pod_uid_range = { 1000000000, 1999999999 },
		.docker_socket = "/var/run/docker.sock",
		.api_prefix = "",
		.egress_proxy = { .host = "", .login = "" },
		.saved.source = "",
		.owner = NOBODY,
		.holders = 1,
		.has_tools_route = true,
		.host_limits = { SANDBOXES_MAX, UNLIMITED, UNLIMITED, HOST_JOBS_MAX, UNLIMITED,
				 UNLIMITED, [COUNTER_QUEUED] = 256 },
		.max_wait_ms = 30 * SECOND_MS,
		.drain_ms = 30 * SECOND_MS,
		.keyless = tenant_keyless()
	};

	if (found_ids && buffer_append(&ids, found_ids->bytes, found_ids->size) < 0)
		return error_no_memory(err);

	const struct node *root = document_parse(yaml, &policy->arena, &reader.line, err);

	if (!root || read_policy(&reader, root, policy) < 0)
		return source ? error_prefix(err, "%s:%zu", source, reader.line) : -1;
	if (document_child(root, "uid_range"))
		policy->pod_uid_range = policy->uid_range;
	crypto_hash_sha256(hash, yaml.bytes, yaml.size);
	sodium_bin2hex(policy->digest, sizeof(policy->digest), hash, sizeof(hash));
	policy->text = copy_of(yaml, &policy->arena);
	policy->saved.found_ids = copy_of(buffer_slice(&ids), &policy->arena);
	return policy->text.bytes && policy->saved.found_ids.bytes ? 0 : error_no_memory(err);
}

static struct policy *make(struct slice yaml, const char *source, const struct slice *found_ids,
			   struct error *err)
{
	struct policy *policy = malloc(sizeof(*policy));

	if (!policy)
		error_no_memory(err);
	else if (parse(policy, yaml, source, found_ids, err) == 0)
		return policy;
	policy_release(policy);
	return NULL;
}

struct policy *policy_parse(struct slice yaml, const char *source, struct error *err)
{
	return make(yaml, source, NULL, err);
}

int policy_make_private(struct policy *policy, struct error *err)
{
	policy->saved.is_private = true;
	policy->tls = (struct tls){ 0 };
	return policy_make_keyless(policy, err);
}

void policy_follow(struct policy *policy, const struct policy *last)
{
	policy->saved.generation = last->saved.generation + 1;
	policy->saved.last_tenant_id = last->saved.last_tenant_id;
	for (size_t i = 0; i < policy->tenant_count; i++) {
		struct tenant *tenant = &policy->tenants[i];
		const struct tenant *earlier = policy_tenant(last, tenant->name);
		bool is_same = earlier && earlier->is_per_user == tenant->is_per_user &&
			       (tenant->is_per_user || policy->is_keyless ||
				tenants_share(earlier, tenant));

		tenant->id = is_same ? earlier->id : ++policy->saved.last_tenant_id;
	}
}

int policy_save(const struct policy *policy, struct error *err)
{
	uint64_t ids[TENANTS_MAX];
	struct msg msgs[] = {
		{ .type = MSG_POLICY, .person = policy->owner, .policy = policy->saved },
		{ .type = MSG_POLICY_TEXT, .bytes = policy->text },
	};

	for (size_t i = 0; i < policy->tenant_count; i++)
		ids[i] = policy->tenants[i].id;
	msgs->policy.tenant_ids =
		(struct slice){ (const uint8_t *)ids, policy->tenant_count * sizeof(*ids) };
	return journal_new(msgs, COUNT(msgs), err);
}

struct policy *policy_restore(int journal, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct policy *policy;
	struct msg head, text;
	uint64_t offset = 0;

	if (journal_expect(journal, &offset, MSG_POLICY, &arena, &head, err) < 0 ||
	    journal_expect(journal, &offset, MSG_POLICY_TEXT, &arena, &text, err) < 0 ||
	    !(policy = make(text.bytes, *head.policy.source ? head.policy.source : NULL,
			    &head.policy.found_ids, err)))
		return NULL;
	if (msg_copy(&head, &policy->arena, &head, err) < 0 ||
	    (head.policy.is_private && policy_make_private(policy, err) < 0)) {
		policy_release(policy);
		return NULL;
	}
	policy->saved = head.policy;
	policy->owner = head.person;
	for (size_t i = 0; i < MIN(policy->tenant_count, policy->saved.tenant_ids.size / 8); i++)
		memcpy(&policy->tenants[i].id, policy->saved.tenant_ids.bytes + 8 * i, 8);
	return policy;
}
