#include "broker/policy/tools.h"

#include <fnmatch.h>
#include <sodium.h>
#include <stdio.h>

const struct language *tools_language(const struct profile *profile, const char *name,
				      struct error *err)
{
	const struct languages *languages = &profile->languages;

	error_set(err, ERR_INVALID, "language: \"%.64s\" is not one of", name);
	for (size_t i = 0; i < languages->count; i++) {
		if (streq(languages->items[i].name, name))
			return &languages->items[i];
		error_append(err, "%s %s", i ? "," : ":", languages->items[i].name);
	}
	return NULL;
}

bool tools_allow_runtime(const struct tenant *tenant, struct runtime runtime)
{
	char text[2 * TARGET_MAX];

	snprintf(text, sizeof(text), "%s%s", backends[runtime.backend].runtime_prefix,
		 runtime.target);
	for (size_t i = 0; i < tenant->runtimes.count; i++)
		if (fnmatch(tenant->runtimes.items[i], text, 0) == 0)
			return true;
	return false;
}

static int check_runtime(const struct tenant *tenant, const char *text, struct target *target,
			 struct error *err)
{
	/* The two fixed messages are those of llama-server's contract. */
	if (target->profile->is_pinned)
		return error_set(err, ERR_DENIED,
				 "x-tool-runtime is not allowed when --tools-runtime is set");
	if (runtime_parse(text, &target->runtime, err) < 0)
		return -1;
	if (!backend_is_attached(target->runtime.backend))
		return error_set(err, ERR_INVALID,
				 "tool runtime must name a running container: %.300s", text);
	if (tools_allow_runtime(tenant, target->runtime))
		return 0;
	return error_set(err, ERR_DENIED,
			 "x-tool-runtime: %s is not allowed; the server can allow it with "
			 "--allow-runtime, or a tenant's `runtimes`",
			 text);
}

int tools_decide_target(const struct policy *policy, const struct tenant *tenant, const char *name,
			const char *runtime, struct target *target, struct error *err)
{
	uint8_t hash[crypto_hash_sha256_BYTES];
	char hex[32 + 1];

	*target = (struct target){ .profile = policy_profile(policy, tenant->profiles.items[0]) };
	if (!*runtime) {
		snprintf(target->name, sizeof(target->name), "%s", *name ? name : DEFAULT_SANDBOX);
		return 0;
	}
	if (check_runtime(tenant, runtime, target, err) < 0)
		return -1;
	crypto_hash_sha256(hash, (const uint8_t *)runtime, strlen(runtime));
	snprintf(target->name, sizeof(target->name), "runtime-%s",
		 sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hex) / 2));
	return 0;
}
