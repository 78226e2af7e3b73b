#include "broker/policy/policy.h"

#include <ctype.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/policy/address.h"
#include "broker/policy/profile.h"
#include "common/base/text.h"

#define POLICY_BYTES_MAX MIB
#define DEFAULT_MAX_SANDBOXES 16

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

static int check_origin(const char **text, struct arena *arena UNUSED, struct error *err)
{
	const char *host = after_prefix(*text, "https://") ?: after_prefix(*text, "http://");

	if ((host && text_is_made_of(host, CHARS_ALNUM ".-_:[]")) || streq(*text, "localhost") ||
	    streq(*text, "*"))
		return 0;
	return error_set(
		err, ERR_INVALID,
		"\"%.200s\" is not an origin such as https://app.example.com, with no path", *text);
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

	if (reader_expect_names(reader, node, TENANTS_MAX) < 0)
		return -1;
	if (!(policy->profiles =
		      arena_alloc(reader->arena, node->count, sizeof(*policy->profiles))))
		return error_no_memory(reader->err);
	for (const struct node *child = node->first; child; child = child->next)
		if (profile_read(reader, child, &policy->profiles[policy->profile_count++]) < 0)
			return -1;
	return 0;
}

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct tenant, member)
/* Those that say who a tenant is come first, and the keyless one has only the rest. */
#define IDENTITY_KEYS 5

static const struct key tenant_keys[] = {
	{ KEY("keys", read_texts, keys), .check = check_key },
	{ KEY("profiles", read_texts, profiles) },
	{ "uids", .read = read_reserved },
	{ "groups", .read = read_reserved },
	{ "per_user", read_reserved, .choices = (const char *const[]){ "false" } },
	{ KEY("max_sandboxes", read_quantity, max_sandboxes), UNIT_COUNT, .min = 1, .max = 4096 },
	{ KEY("runtimes", read_texts, runtimes), .check = check_runtime_pattern },
	{ 0 },
};
/* clang-format on */

static int read_keyless(struct reader *reader, const struct node *node,
			const struct key *key UNUSED, void *target)
{
	return read_map(reader, node, tenant_keys + IDENTITY_KEYS, target);
}

static int read_tenants(struct reader *reader, const struct node *node,
			const struct key *key UNUSED, void *target)
{
	static const char *default_profiles[] = { "default" };
	struct policy *policy = target;

	if (reader_expect_names(reader, node, TENANTS_MAX) < 0)
		return -1;
	if (!(policy->tenants = arena_alloc(reader->arena, node->count, sizeof(*policy->tenants))))
		return error_no_memory(reader->err);
	for (const struct node *child = node->first; child; child = child->next) {
		struct tenant *tenant = &policy->tenants[policy->tenant_count++];

		*tenant = (struct tenant){ .name = child->key,
					   .profiles = { default_profiles, 1 },
					   .max_sandboxes = DEFAULT_MAX_SANDBOXES };
		if (read_map(reader, child, tenant_keys, tenant) < 0)
			return -1;
	}
	return 0;
}

static int check_tenant(struct reader *reader, const struct node *node, const struct policy *policy,
			const struct tenant *tenant)
{
	const struct node *place = document_child(node, "profiles") ?: node;

	if (!tenant->profiles.count)
		return reader_fail(reader, place, "needs at least one profile");
	for (size_t i = 0; i < tenant->profiles.count; i++)
		if (!policy_profile(policy, tenant->profiles.items[i]))
			return reader_fail(reader, place, "there is no profile \"%.64s\"",
					   tenant->profiles.items[i]);
	for (const struct tenant *other = policy->tenants; other < tenant; other++)
		for (size_t i = 0; i < tenant->keys.count; i++)
			if (strings_contain(other->keys, tenant->keys.items[i]))
				return reader_fail(reader, node, "shares a key with %s",
						   other->name);
	return 0;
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
	const struct tenant *tenant = policy->tenants;

	if (tenants && document_child(root, "keyless"))
		return reader_fail(reader, document_child(root, "keyless"),
				   "it is for a policy with no tenants");
	if (!tenants && policy_make_keyless(policy, reader->err) < 0)
		return -1;
	for (const struct node *node = tenants ? tenants->first : NULL; node; node = node->next)
		if (check_tenant(reader, node, policy, tenant++) < 0)
			return -1;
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
	struct reader reader = { .arena = &policy->arena, .err = err };

	*policy = (struct policy){ .listen = { default_listen, 1 },
				   .uid_range = { 40000, 59999 },
				   .docker_socket = "/var/run/docker.sock",
				   .api_prefix = "",
				   .has_tools_route = true,
				   .keyless = { .name = "local",
						.max_sandboxes = DEFAULT_MAX_SANDBOXES } };

	const struct node *root = document_parse(yaml, &policy->arena, &reader.line, err);

	if (root && read_policy(&reader, root, policy) == 0)
		return 0;
	return source ? error_prefix(err, "%s:%zu", source, reader.line) : -1;
}

int policy_read(struct policy *policy, int fd, const char *source, struct error *err)
{
	AUTO_BUFFER struct buffer yaml = { 0 };
	struct stat status;

	*policy = (struct policy){ 0 };
	if (fstat(fd, &status) < 0 || read_all(fd, &yaml, POLICY_BYTES_MAX) < 0)
		return error_sys(err, "read %s", source ?: "the policy");
	if (source && S_ISREG(status.st_mode) && (status.st_mode & S_IWOTH))
		return error_set(err, ERR_INVALID,
				 "%s: any user can rewrite it; run chmod o-w on it", source);
	return policy_parse(policy, buffer_slice(&yaml), source, err);
}

void policy_done(struct policy *policy)
{
	arena_done(&policy->arena);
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

const struct profile *policy_profile(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->profile_count; i++)
		if (streq(policy->profiles[i].name, name))
			return &policy->profiles[i];
	return NULL;
}
