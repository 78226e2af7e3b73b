#include "broker/policy/policy.h"

#include <sodium.h>
#include <stddef.h>
#include <stdio.h>

#include "broker/policy/profile.h"
#include "broker/policy/tenant.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/wire/scratch.h"

#define POLICY_BYTES_MAX MIB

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

static int read_prefix(struct reader *reader, const struct node *node, const struct key *key,
		       void *target)
{
	const char **prefix = target;

	if (read_path(reader, node, key, target) < 0)
		return -1;
	if (!text_is_made_of(*prefix, CHARS_ALNUM "/._~-"))
		return reader_fail(reader, node,
				   "\"%.200s\" has more than letters, digits and /._~-", *prefix);
	*prefix += streq(*prefix, "/");
	return 0;
}

static int read_uid_range(struct reader *reader, const struct node *node,
			  const struct key *key UNUSED, void *target)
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

static int read_profiles(struct reader *reader, const struct node *node,
			 const struct key *key UNUSED, void *target)
{
	struct policy *policy = target;

	if (reader_expect_names(reader, node, PROFILES_MAX) < 0)
		return -1;
	if (!(policy->profiles =
		      arena_alloc(reader->arena, node->count, sizeof(*policy->profiles))))
		return error_no_memory(reader->err);
	for (const struct node *child = node->first; child; child = child->next)
		if (profile_read(reader, child, &policy->profiles[policy->profile_count++]) < 0)
			return -1;
	return 0;
}

static int read_tls(struct reader *reader, const struct node *node, const struct key *key UNUSED,
		    void *target)
{
	static const struct key keys[] = {
		{ "certificate", read_path, .offset = offsetof(struct tls, certificate_path) },
		{ "key", read_path, .offset = offsetof(struct tls, key_path) },
		{ 0 },
	};
	struct tls *tls = target;

	if (read_map(reader, node, keys, tls) < 0)
		return -1;
	if (!tls->certificate_path || !tls->key_path)
		return reader_fail(reader, node, "it needs both `certificate` and `key`");
	return 0;
}

static int read_host(struct reader *reader, const struct node *node, const struct key *key UNUSED,
		     void *policy)
{
	/* clang-format off */
#define KEY(text, member) (text), read_quantity, offsetof(struct policy, member)
	static const struct key keys[] = {
		{ KEY("max_sandboxes", host_limits[COUNTER_SANDBOXES]), UNIT_COUNT, 1, SANDBOXES_MAX },
		{ KEY("max_memory", host_limits[COUNTER_MEMORY]), UNIT_BYTES, MEMORY_MIN, UNLIMITED },
		{ KEY("max_cpus", host_limits[COUNTER_MILLICPUS]), UNIT_MILLICPUS, MILLICPUS_MIN, UNLIMITED },
		{ KEY("max_queue", host_limits[COUNTER_QUEUED]), UNIT_COUNT, 0, QUEUED_MAX },
		{ KEY("max_wait", max_wait_ms), UNIT_MS, 1, HOUR_MS },
		{ 0 },
	};
	/* clang-format on */

	return read_map(reader, node, keys, policy);
}

static int read_policy(struct reader *reader, const struct node *root, struct policy *policy)
{
	static const struct key keys[] = {
		{ "version", read_quantity, offsetof(struct policy, version), UNIT_COUNT, .min = 1,
		  .max = 1 },
		{ "listen", read_texts, .offset = offsetof(struct policy, listen) },
		{ "state_dir", read_path, .offset = offsetof(struct policy, state_dir) },
		{ "uid_range", read_uid_range, .offset = offsetof(struct policy, uid_range) },
		{ "origins", read_texts, offsetof(struct policy, origins), .check = check_origin },
		{ "api_prefix", read_prefix, .offset = offsetof(struct policy, api_prefix) },
		{ "tools_route", read_bool, .offset = offsetof(struct policy, has_tools_route) },
		{ "docker_socket", read_path, .offset = offsetof(struct policy, docker_socket) },
		{ "podman_socket", read_path, .offset = offsetof(struct policy, podman_socket) },
		{ "ssh_config", read_path, .offset = offsetof(struct policy, ssh_config) },
		{ "tls", read_tls, .offset = offsetof(struct policy, tls) },
		{ "egress_proxy", read_egress_proxy,
		  .offset = offsetof(struct policy, egress_proxy) },
		{ "host", .read = read_host },
		{ "drain", read_quantity, offsetof(struct policy, drain_ms), UNIT_MS, 0,
		  UNLIMITED },
		{ "keyless", read_keyless, .offset = offsetof(struct policy, keyless) },
		{ "profiles", .read = read_profiles },
		{ "tenants", .read = read_tenants },
		{ 0 },
	};

	if (read_map(reader, root, keys, policy) < 0)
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
	if (policy->origins.count > ORIGINS_MAX)
		return reader_fail(reader, document_child(root, "origins"),
				   "%zu is over the limit of %d", policy->origins.count,
				   ORIGINS_MAX);
	if (policy->listen.count == 0 || policy->listen.count > LISTENERS_MAX)
		return reader_fail(reader, listen, "has %zu addresses, and needs 1 to %d",
				   policy->listen.count, LISTENERS_MAX);
	for (size_t i = 0; i < policy->listen.count; i++)
		if (policy_check_listen(policy, policy->listen.items[i], reader->err) < 0)
			return reader_blame(reader, listen);
	return 0;
}

int policy_parse(struct policy *policy, struct slice yaml, const char *source, struct error *err)
{
	static const char *default_listen[] = { "127.0.0.1:7420" };
	struct reader reader = { .arena = &policy->arena,
				 .err = err,
				 .missing_name = &policy->missing_name };

	*policy = (struct policy){
		.listen = { default_listen, 1 },
		.uid_range = { 40000, 59999 },
		/* A node counts processes by uid, and many servers choose for it. */
		.pod_uid_range = { 1000000000, 1999999999 },
		.docker_socket = "/var/run/docker.sock",
		.api_prefix = "",
		.has_tools_route = true,
		.host_limits = { SANDBOXES_MAX, UNLIMITED, UNLIMITED, HOST_JOBS_MAX, UNLIMITED,
				 UNLIMITED, [COUNTER_QUEUED] = 256 },
		.max_wait_ms = 30 * SECOND_MS,
		.drain_ms = 30 * SECOND_MS,
		.keyless = tenant_keyless()
	};

	const struct node *root = document_parse(yaml, &policy->arena, &reader.line, err);

	if (!root || read_policy(&reader, root, policy) < 0)
		return source ? error_prefix(err, "%s:%zu", source, reader.line) : -1;
	if (document_child(root, "uid_range"))
		policy->pod_uid_range = policy->uid_range;
	return 0;
}

void policy_done(struct policy *policy)
{
	arena_done(&policy->arena);
}

static int read_text(int fd, const char *source, struct buffer *yaml, struct error *err)
{
	if (read_all(fd, yaml, POLICY_BYTES_MAX) < 0)
		return error_sys(err, "read %s", source ?: "the policy");
	return 0;
}

struct policy *policy_load(int fd, const char *source, struct error *err)
{
	AUTO_BUFFER struct buffer yaml = { 0 };
	struct policy *policy = calloc(1, sizeof(*policy));
	uint8_t hash[crypto_hash_sha256_BYTES];

	if (!policy) {
		error_no_memory(err);
		return NULL;
	}
	if (read_text(fd, source, &yaml, err) < 0 ||
	    policy_parse(policy, buffer_slice(&yaml), source, err) < 0) {
		policy_release(policy_hold(policy));
		return NULL;
	}
	crypto_hash_sha256(hash, buffer_bytes(&yaml), buffer_size(&yaml));
	sodium_bin2hex(policy->digest, sizeof(policy->digest), hash, sizeof(hash));
	return policy_hold(policy);
}

struct policy *policy_hold(struct policy *policy)
{
	policy->holders++;
	return policy;
}

void policy_release(struct policy *policy)
{
	if (!policy || --policy->holders)
		return;
	policy_done(policy);
	free(policy);
}

int policy_make_keyless(struct policy *policy, struct error *err)
{
	const char **names = arena_alloc(&policy->arena, policy->profile_count, sizeof(*names));

	if (!names)
		return error_no_memory(err);
	for (size_t i = 0; i < policy->profile_count; i++) {
		names[i] = policy->profiles[i].name;
		if (i > 0 && streq(names[i], "default")) {
			names[i] = names[0];
			names[0] = "default";
		}
	}
	policy->keyless.profiles = (struct strings){ names, policy->profile_count };
	policy->tenants = &policy->keyless;
	policy->tenant_count = 1;
	policy->is_keyless = true;
	return 0;
}

int policy_check_listen(const struct policy *policy, const char *text, struct error *err)
{
	struct address address;

	if (address_parse(text, &address, err) < 0)
		return -1;
	if (policy->is_keyless && !address_is_local(&address))
		return error_set(err, ERR_INVALID,
				 "%s is not loopback, and with no key anyone there could run "
				 "commands; set CORDON_KEY, or `tenants` in a policy",
				 text);
	return 0;
}

bool policy_reserves_port(const struct policy *policy, uint64_t port)
{
	return port == LLAMA_UI_PORT && policy->is_keyless &&
	       strings_contain(policy->origins, "localhost");
}

const struct profile *policy_profile(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->profile_count; i++)
		if (streq(policy->profiles[i].name, name))
			return &policy->profiles[i];
	return NULL;
}
