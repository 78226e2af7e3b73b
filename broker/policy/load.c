#include "broker/policy/load.h"

#include <sodium.h>
#include <stddef.h>

#include "broker/policy/document.h"
#include "broker/policy/egress.h"
#include "broker/policy/profile.h"
#include "broker/policy/tenant.h"
#include "common/wire/journal.h"
#include "common/wire/scratch.h"

static bool is_origin(const char *text)
{
	const char *host = after_prefix(text, "https://") ?: after_prefix(text, "http://");

	return (host && strlen(host) < 300 && text_is_made_of(host, CHARS_ALNUM ".-_:[]")) ||
	       streq(text, "localhost") || streq(text, "*");
}

static void read_origin(struct reader *reader, const struct node *node, void *target)
{
	*(const char **)target =
		reader_require(reader, node, is_origin(node->text),
			       "an origin such as https://app.example.com, with no path");
}

static void read_prefix(struct reader *reader, const struct node *node, void *target)
{
	const char **prefix = target;

	read_path(reader, node, target);
	if (!text_is_made_of(*prefix, CHARS_ALNUM "/._~-"))
		reader_fail(reader, node, "\"%.200s\" has more than letters, digits and /._~-",
			    *prefix);
	*prefix += streq(*prefix, "/");
}

static void read_domain(struct reader *reader, const struct node *node, void *target)
{
	struct destination domain;

	reader_require(reader, node,
		       destination_parse(node->text, 1, &domain, &reader->cause) == 0 &&
			       !domain.is_literal,
		       "a domain such as preview.example.net, with no https://, star or port");
	*(const char **)target = arena_printf(reader->arena, "%s", domain.host);
}

static void read_uid_range(struct reader *reader, const struct node *node, void *target)
{
	struct policy *policy = target;
	struct uid_range *range = &policy->uid_range;

	reader_require(reader, node,
		       count_pair_parse(node->text, "-", &range->first, &range->last) &&
			       range->first >= 1000 && range->first < range->last &&
			       range->last <= INT32_MAX,
		       "a range such as 40000-59999, rising from 1000 or more");
	policy->pod_uid_range = *range;
}

static void read_tls(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "certificate", read_path, offsetof(struct tls, certificate_path) },
		{ "key", read_path, offsetof(struct tls, key_path) },
		{ 0 },
	};
	struct tls *tls = target;

	read_map(reader, node, keys, tls);
	if (!tls->certificate_path || !tls->key_path)
		reader_fail(reader, node, "it needs both `certificate` and `key`");
}

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct policy, member)

const struct key host_keys[] = {
	{ KEY("max_sandboxes", read_quantity, host_limits[COUNTER_SANDBOXES]), UNIT_COUNT, 1, SANDBOXES_MAX },
	{ KEY("max_memory", read_quantity, host_limits[COUNTER_MEMORY]), UNIT_BYTES, MEMORY_MIN, UNLIMITED },
	{ KEY("max_cpus", read_quantity, host_limits[COUNTER_MILLICPUS]), UNIT_MILLICPUS, MILLICPUS_MIN, UNLIMITED },
	{ KEY("max_queue", read_quantity, host_limits[COUNTER_QUEUED]), UNIT_COUNT, 0, QUEUED_MAX },
	{ KEY("max_wait", read_quantity, max_wait_ms), UNIT_MS, 1, HOUR_MS },
	{ 0 },
};
/* clang-format on */

static void read_host(struct reader *reader, const struct node *node, void *policy)
{
	read_map(reader, node, host_keys, policy);
}

const struct key policy_keys[] = {
	{ KEY("version", read_quantity, version), UNIT_COUNT, 1, 1 },
	{ KEY("listen", read_texts, listen) },
	{ KEY("state_dir", read_path, state_dir) },
	{ "uid_range", read_uid_range },
	{ KEY("origins", read_texts, origins), .item = read_origin, .max_items = ORIGINS_MAX },
	{ KEY("api_prefix", read_prefix, api_prefix) },
	{ KEY("preview_domain", read_domain, preview_domain) },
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

static struct slice copy_of(struct slice bytes, struct arena *arena)
{
	bytes.bytes = (const uint8_t *)arena_text(arena, (const char *)bytes.bytes, bytes.size);
	return bytes;
}

void policy_init(struct policy *policy)
{
	static const char *default_listen[] = { "127.0.0.1:7420" };

	*policy = (struct policy){
		.listen = { default_listen, 1 },
		.uid_range = { 40000, 59999 },
		/* A node counts processes by uid, and many servers choose for it. */
		.pod_uid_range = { 1000000000, 1999999999 },
		.docker_socket = "/var/run/docker.sock",
		.api_prefix = "",
		.preview_domain = "localhost",
		.egress_proxy = { .host = "", .login = "" },
		.owner = NOBODY,
		.holders = 1,
		.has_tools_route = true,
		.host_limits = { SANDBOXES_MAX, UNLIMITED, UNLIMITED, HOST_JOBS_MAX, UNLIMITED,
				 UNLIMITED, SNAPSHOTS_MAX, UNLIMITED, [COUNTER_QUEUED] = 256 },
		.max_wait_ms = 30 * SECOND_MS,
		.drain_ms = 30 * SECOND_MS,
		.keyless = tenant_keyless()
	};
}

void policy_fill(struct policy *policy, struct reader *reader, const struct node *document)
{
	reader->missing_name = &policy->missing_name;
	if ((policy->document = document))
		read_map(reader, document, policy_keys, policy);
	if (reader_is_sound(reader) && !policy->tenants)
		policy_make_keyless(policy, reader->err);
}

struct policy *policy_read(struct slice yaml, const char *source, struct slice *known_ids,
			   struct error *err)
{
	struct policy *policy = malloc(sizeof(*policy));
	uint8_t hash[crypto_hash_sha256_BYTES];

	if (!policy) {
		error_no_memory(err);
		return NULL;
	}

	struct reader reader = { &policy->arena, source, err, .known_ids = known_ids };

	policy_init(policy);
	policy->saved.source = source;
	policy_fill(policy, &reader, document_parse(&reader, yaml));
	crypto_hash_sha256(hash, yaml.bytes, yaml.size);
	sodium_bin2hex(policy->digest, sizeof(policy->digest), hash, sizeof(hash));
	policy->text = copy_of(yaml, &policy->arena);
	policy->saved.found_ids = copy_of(buffer_slice(&reader.found_ids), &policy->arena);
	buffer_done(&reader.found_ids);
	if (reader_is_sound(&reader))
		return policy;
	if (policy->arena.has_failed)
		error_no_memory(err);
	policy_release(policy);
	return NULL;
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
	    !(policy = policy_read(text.bytes, head.policy.source,
				   (struct slice[]){ head.policy.found_ids }, err)))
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
