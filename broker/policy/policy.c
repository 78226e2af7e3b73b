#include "broker/policy/policy.h"

const char *const teardown_names[] = { "remove", "stop", "none", NULL };
const char *const quota_keys[] = { "max_sandboxes", "max_memory", "max_cpus" };
const enum unit quota_units[] = { UNIT_COUNT, UNIT_BYTES, UNIT_MILLICPUS };

struct policy *policy_hold(struct policy *policy)
{
	policy->holders++;
	return policy;
}

void policy_release(struct policy *policy)
{
	if (!policy || --policy->holders)
		return;
	arena_done(&policy->arena);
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

const struct tenant *policy_tenant(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->tenant_count; i++)
		if (streq(policy->tenants[i].name, name))
			return &policy->tenants[i];
	return NULL;
}

const char *profile_obstacle_to_keeping(const struct profile *profile)
{
	if (backend_is_attached(profile->backend))
		return "the place is someone else's, and its files stay anyway";
	/* Its disk is worth keeping for Docker's sake, and a link there leads only into the VM. */
	if (profile->backend == BACKEND_VM)
		return NULL;
	/* A job could leave a link where the next start is to put the mount. */
	for (size_t i = 0; i < profile->mounts.count; i++)
		if (path_is_within(profile->mounts.items[i].path, SANDBOX_WORKSPACE))
			return "it has a mount at or below " SANDBOX_WORKSPACE;
	return NULL;
}

bool policy_is_owner(const struct policy *policy, uint32_t uid)
{
	return uid == 0 || uid == policy->saved.server_uid || uid == policy->saved.starter_uid;
}

mode_t policy_socket_mode(const struct policy *policy)
{
	bool has_others =
		policy->keyless.uids.count || policy->saved.starter_uid != policy->saved.server_uid;

	return policy->is_keyless && !has_others ? 0600 : 0666;
}
