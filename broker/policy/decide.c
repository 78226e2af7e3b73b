/* Runs in the core, on what the supervisor asks, and again in the monitor, on what the core asks.
 */
#include "broker/policy/decide.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>

#include "common/wire/scratch.h"

bool keys_contain(struct strings keys, const char hash[static KEY_HASH_SIZE])
{
	for (size_t i = 0; i < keys.count; i++)
		if (sodium_memcmp(hash, keys.items[i], KEY_HASH_SIZE) == 0)
			return true;
	return false;
}

const struct tenant *decide_tenant(const struct policy *policy, const struct identity *identity)
{
	const struct tenant *by_group = NULL;

	if (policy->is_keyless && identity->is_local && policy_is_owner(policy, identity->uid))
		return policy->tenants;
	for (size_t i = 0; i < policy->tenant_count; i++) {
		const struct tenant *tenant = &policy->tenants[i];

		if (identity->is_local ? ids_contain(tenant->uids, identity->uid)
				       : keys_contain(tenant->keys, identity->key_hash))
			return tenant;
		if (identity->is_local && ids_contain(tenant->groups, identity->group))
			by_group = tenant;
	}
	return by_group;
}

uint32_t decide_group(const struct policy *policy, struct ids groups)
{
	for (size_t i = 0; i < policy->tenant_count; i++)
		for (size_t j = 0; j < groups.count; j++)
			if (ids_contain(policy->tenants[i].groups, groups.items[j]))
				return groups.items[j];
	return groups.items[0];
}

int decide_tighten(uint64_t *value, uint64_t asked, struct bounds bounds, struct error *err)
{
	if (asked == 0)
		return 0;
	if (asked > bounds.max)
		return error_set(err, ERR_DENIED, "%s: %s is over this profile's limit of %s",
				 bounds.field, QUANTITY(bounds.unit, asked),
				 QUANTITY(bounds.unit, bounds.max));
	if (asked < bounds.min)
		return error_set(err, ERR_INVALID, "%s: %s is under the least allowed, %s",
				 bounds.field, QUANTITY(bounds.unit, asked),
				 QUANTITY(bounds.unit, bounds.min));
	*value = asked;
	return 0;
}

static int decide_limits(const struct profile *profile, const struct limits *asked,
			 struct limits *limits, struct error *err)
{
	uint64_t least_memory = profile->vm.has_docker ? DOCKER_MEMORY_MIN : MEMORY_MIN;
	struct limits most = profile->limits;

	*limits = profile->limits;
	if (backend_is_attached(profile->backend) &&
	    (asked->memory || asked->millicpus || asked->pids || asked->disk))
		return error_set(err, ERR_DENIED, "limits: the %s backend cannot apply any",
				 backend_names[profile->backend]);
	if (scratch_fit(&most, err) < 0 ||
	    decide_tighten(&limits->memory, asked->memory,
			   (struct bounds){ "memory", UNIT_BYTES, least_memory, most.memory },
			   err) < 0 ||
	    decide_tighten(&limits->millicpus, asked->millicpus,
			   (struct bounds){ "cpus", UNIT_MILLICPUS, MILLICPUS_MIN, most.millicpus },
			   err) < 0 ||
	    decide_tighten(&limits->pids, asked->pids,
			   (struct bounds){ "pids", UNIT_COUNT, PIDS_MIN, most.pids }, err) < 0 ||
	    decide_tighten(&limits->disk, asked->disk,
			   (struct bounds){ "disk", UNIT_BYTES, SCRATCH_MIN, most.disk }, err) < 0)
		return -1;
	return scratch_fit(limits, err);
}

/* Whoever names a limit is counting on it, and cannot see the server's warning. */
static uint64_t limits_waived(const struct profile *profile, const struct limits *asked)
{
	return profile->allow_unenforced & ~((uint64_t)(asked->memory != 0) << LIMIT_MEMORY |
					     (uint64_t)(asked->millicpus != 0) << LIMIT_CPUS |
					     (uint64_t)(asked->pids != 0) << LIMIT_PIDS |
					     (uint64_t)(asked->disk != 0) << LIMIT_DISK);
}

static int list_images(struct error *err, struct strings images)
{
	for (size_t i = 0; i < images.count; i++)
		error_append(err, "%s%s", i ? ", " : "", image_familiar(images.items[i]));
	return -1;
}

static int decide_image(const struct profile *profile, const char *asked,
			struct sandbox_config *config, struct error *err)
{
	struct strings allowed = profile->images;

	if (!allowed.count)
		return !*asked ? 0
			       : error_set(err, ERR_DENIED,
					   "image: profile %s has the %s backend and no `images`, "
					   "so it takes no "
					   "image; choose another with --profile, or give the "
					   "server --image",
					   profile->name, backend_names[profile->backend]);
	if (!*asked && image_is_pattern(allowed.items[0])) {
		error_set(err, ERR_INVALID,
			  "image: profile %s has no default; name one of: ", profile->name);
		return list_images(err, allowed);
	}
	if (image_normalize(*asked ? asked : allowed.items[0], config->image, err) < 0)
		return error_prefix(err, "image");
	for (size_t i = 0; i < allowed.count; i++)
		if (image_matches(allowed.items[i], config->image))
			return 0;
	error_set(err, ERR_DENIED,
		  "image: %s is not allowed; profile %s has: ", image_familiar(config->image),
		  profile->name);
	return list_images(err, allowed);
}

struct sandbox_config config_of(const struct profile *profile)
{
	return (struct sandbox_config){ .profile = profile,
					.backend = profile->backend,
					.lifetime_ms = profile->max_lifetime_ms,
					.max_lifetime_ms = profile->max_lifetime_ms,
					.has_udp = profile->backend != BACKEND_KUBERNETES ||
						   profile->loopback == LOOPBACK_ANY,
					.idle_ms = profile->idle_ms,
					.waived = profile->allow_unenforced };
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

int decide_target_runtime(const struct tenant *tenant, const char *text, struct target *target,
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

void decide_runtime(const struct profile *profile, struct runtime runtime,
		    struct sandbox_config *config)
{
	*config = config_of(profile);
	config->backend = runtime.backend;
	config->is_clients_runtime = config->has_udp = true;
	config->limits = profile->limits;
	config->waived = 0;
	snprintf(config->target, sizeof(config->target), "%s", runtime.target);
}

int decide_contents(const struct profile *profile, const char *image, const struct limits *asked,
		    struct sandbox_config *config, struct error *err)
{
	config->asked = *asked;
	config->waived = limits_waived(profile, asked);
	snprintf(config->target, sizeof(config->target), "%s", profile->target ?: "");
	if (!*config->image && decide_image(profile, image, config, err) < 0)
		return -1;
	return decide_limits(profile, asked, &config->limits, err);
}

int decide_keeping(struct sandbox_config *config, const char *name, struct error *err)
{
	const char *obstacle = profile_obstacle_to_keeping(config->profile);

	if (obstacle)
		return error_set(err, ERR_CONFLICT,
				 "\"%s\" has a kept workspace, which profile %s cannot use: %s",
				 name, config->profile->name, obstacle);
	config->keeps_workspace = true;
	config->limits.on_disk |= SPACE_DISK;
	config->limits.tmp = config->profile->limits.tmp;
	return scratch_fit(&config->limits, err);
}

int decide_start(const struct policy *policy, const struct start *start,
		 struct sandbox_config *config, struct error *err)
{
	const struct profile *profile = policy_profile(policy, start->profile);
	const struct tenant *tenant = policy_tenant(policy, start->tenant);

	if (!profile || (tenant ? !strings_contain(tenant->profiles, profile->name)
				: *start->tenant || *start->runtime || !profile->pool))
		return error_set(err, ERR_DENIED,
				 "the policy does not allow the sandbox's profile");
	if (*start->runtime) {
		struct target target = { .profile =
						 policy_profile(policy, *tenant->profiles.items) };

		if (decide_target_runtime(tenant, start->runtime, &target, err) < 0)
			return -1;
		decide_runtime(target.profile, target.runtime, config);
		return 0;
	}
	*config = config_of(profile);
	for (size_t i = 0; i < profile->languages.count; i++)
		if (streq(profile->languages.items[i].image ?: "", start->image))
			snprintf(config->image, sizeof(config->image), "%s", start->image);
	if (decide_contents(profile, start->image, &start->asked, config, err) < 0)
		return -1;
	return *start->workspace_id ? decide_keeping(config, start->workspace_id, err) : 0;
}

int decide_person(const struct profile *profile, const struct person *person, struct error *err)
{
	if (profile->names_user && !*person->name)
		return error_set(err, ERR_DENIED,
				 "profile %s has " USER_MARK ", and uid %" PRIu64
				 " has no name that is " NAME_RULE,
				 profile->name, person->uid);
	if (profile->user.is_callers && (person->uid == 0 || person->gid == 0))
		return error_set(err, ERR_DENIED,
				 "profile %s runs jobs as their caller, but never as root or in "
				 "its group; call as an ordinary user",
				 profile->name);
	return 0;
}

uint64_t config_need(uint64_t backend, const struct limits *limits, size_t counter)
{
	if (counter == COUNTER_SANDBOXES)
		return 1;
	if (backend_is_attached(backend))
		return 0;
	if (counter != COUNTER_MEMORY)
		return limits->millicpus;
	return backend == BACKEND_VM ? vm_host_memory(limits) : limits->memory;
}
