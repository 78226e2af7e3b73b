/* Runs in the broker. Every field here comes from the supervisor, and is checked afresh. */
#include "broker/policy/decide.h"

#include <sodium.h>

#include "broker/policy/tenant.h"
#include "broker/policy/tools.h"
#include "broker/policy/vm.h"
#include "common/base/peer.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/wire/scratch.h"

#define TRANSFER_TIMEOUT_MS HOUR_MS
#define TOKEN_TTL_MS (10 * MINUTE_MS)
#define TOKEN_TTL_MAX_MS HOUR_MS

static bool has_key(struct strings keys, const char hash[static KEY_HASH_SIZE])
{
	for (size_t i = 0; i < keys.count; i++)
		if (sodium_memcmp(hash, keys.items[i], KEY_HASH_SIZE) == 0)
			return true;
	return false;
}

const struct tenant *decide_tenant(const struct policy *policy, const struct identity *identity)
{
	const struct tenant *by_group = NULL;

	if (policy->is_keyless && identity->is_local && peer_is_owner(identity->uid))
		return policy->tenants;
	for (size_t i = 0; i < policy->tenant_count; i++) {
		const struct tenant *tenant = &policy->tenants[i];

		if (identity->is_local ? ids_contain(tenant->uids, identity->uid)
				       : has_key(tenant->keys, identity->key_hash))
			return tenant;
		if (identity->is_local && ids_contain(tenant->groups, identity->group))
			by_group = tenant;
	}
	return by_group;
}

bool decide_work_goes_on(const struct policy *policy, const struct tenant *tenant,
			 const struct identity *identity)
{
	return tenant &&
	       (identity_is_blank(identity) || tenant == decide_tenant(policy, identity) ||
		has_key(tenant->retired_keys, identity->key_hash));
}

uint32_t decide_group(const struct policy *policy, struct ids groups)
{
	for (size_t i = 0; i < policy->tenant_count; i++)
		for (size_t j = 0; j < groups.count; j++)
			if (ids_contain(policy->tenants[i].groups, groups.items[j]))
				return groups.items[j];
	return groups.items[0];
}

struct bounds {
	const char *field;
	enum unit unit;
	uint64_t min, max;
};

/* Leaves *value alone if nothing was asked. */
static int tighten(uint64_t *value, uint64_t asked, struct bounds bounds, struct error *err)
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
	struct limits most = profile->limits;

	*limits = profile->limits;
	if (backend_is_attached(profile->backend) &&
	    (asked->memory || asked->millicpus || asked->pids || asked->disk))
		return error_set(err, ERR_DENIED, "limits: the %s backend cannot apply any",
				 backend_names[profile->backend]);
	if (scratch_fit(&most, err) < 0 ||
	    tighten(&limits->memory, asked->memory,
		    (struct bounds){ "memory", UNIT_BYTES, vm_least_memory(profile), most.memory },
		    err) < 0 ||
	    tighten(&limits->millicpus, asked->millicpus,
		    (struct bounds){ "cpus", UNIT_MILLICPUS, MILLICPUS_MIN, most.millicpus },
		    err) < 0 ||
	    tighten(&limits->pids, asked->pids,
		    (struct bounds){ "pids", UNIT_COUNT, PIDS_MIN, most.pids }, err) < 0 ||
	    tighten(&limits->disk, asked->disk,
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

static int list_after(struct error *err, struct strings list, bool are_images)
{
	for (size_t i = 0; i < list.count; i++)
		error_append(err, "%s%s", i ? ", " : "",
			     are_images ? image_familiar(list.items[i]) : list.items[i]);
	return -1;
}

static int decide_image(const struct profile *profile, const char *asked,
			struct sandbox_config *config, struct error *err)
{
	struct strings allowed = profile->images;

	if (!allowed.count)
		return !*asked ? 0
			       : error_set(err, ERR_DENIED,
					   "image: profile %s has the %s backend, which takes no "
					   "image; choose another with --profile, or give the "
					   "server --image",
					   profile->name, backend_names[profile->backend]);
	if (!*asked && image_is_pattern(allowed.items[0])) {
		error_set(err, ERR_INVALID,
			  "image: profile %s has no default; name one of: ", profile->name);
		return list_after(err, allowed, true);
	}
	if (image_normalize(*asked ? asked : allowed.items[0], config->image, err) < 0)
		return error_prefix(err, "image");
	for (size_t i = 0; i < allowed.count; i++)
		if (image_matches(allowed.items[i], config->image))
			return 0;
	error_set(err, ERR_DENIED,
		  "image: %s is not allowed; profile %s has: ", image_familiar(config->image),
		  profile->name);
	return list_after(err, allowed, true);
}

/* All that the profile allows, less an image and limits. */
static struct sandbox_config config_of(const struct profile *profile)
{
	return (struct sandbox_config){ .profile = profile,
					.backend = profile->backend,
					.lifetime_ms = profile->max_lifetime_ms,
					.idle_ms = profile->idle_ms,
					.waived = profile->allow_unenforced };
}

int decide_spare(const struct profile *profile, struct sandbox_config *config, struct error *err)
{
	*config = config_of(profile);
	if (decide_image(profile, "", config, err) < 0)
		return -1;
	return decide_limits(profile, &config->asked, &config->limits, err);
}

int decide_sandbox(const struct policy *policy, const struct tenant *tenant,
		   const struct sandbox_request *request, struct sandbox_config *config,
		   struct error *err)
{
	const char *name = *request->profile ? request->profile : tenant->profiles.items[0];

	/* One answer whether or not it exists, so that no tenant learns of another's profiles. */
	if (!strings_contain(tenant->profiles, name)) {
		error_set(err, ERR_DENIED, "profile: \"%s\" is not one of yours: ", name);
		return list_after(err, tenant->profiles, false);
	}
	if (*request->name && !text_is_name(request->name))
		return error_set(err, ERR_INVALID, "name: \"%s\" is not " NAME_RULE, request->name);

	const struct profile *profile = policy_profile(policy, name);

	*config = config_of(profile);
	config->asked = request->limits;
	config->ttl_ms = request->ttl_ms;
	config->waived = limits_waived(profile, &request->limits);
	if (profile->teardown == TEARDOWN_NONE && !request->one_shot)
		config->idle_ms = UNLIMITED;

	const struct language *language =
		*request->language ? tools_language(profile, request->language, err) : NULL;

	if (*request->language && !language)
		return -1;
	snprintf(config->target, sizeof(config->target), "%s", profile->target ?: "");
	if (language && language->image)
		snprintf(config->image, sizeof(config->image), "%s", language->image);
	if ((!*config->image && decide_image(profile, request->image, config, err) < 0) ||
	    decide_limits(profile, &request->limits, &config->limits, err) < 0)
		return -1;
	return tighten(&config->lifetime_ms, request->ttl_ms,
		       (struct bounds){ "ttl_ms", UNIT_MS, 1, profile->max_lifetime_ms }, err);
}

int decide_renewal(const struct sandbox_config *config, uint64_t age_ms, uint64_t asked_ms,
		   uint64_t *lifetime_ms, struct error *err)
{
	uint64_t most_ms = MAX(config->profile->max_lifetime_ms, config->lifetime_ms);
	uint64_t left_ms = most_ms - MIN(age_ms, most_ms);

	if (most_ms < UNLIMITED && asked_ms > left_ms)
		return error_set(
			err, ERR_DENIED,
			"ttl_ms: %s is over the %s that is left of this profile's max_lifetime",
			QUANTITY(UNIT_MS, asked_ms),
			QUANTITY(UNIT_MS,
				 left_ms - left_ms % (left_ms > MINUTE_MS ? MINUTE_MS : 1)));
	/* Only a request that names a time can shorten it. */
	*lifetime_ms =
		asked_ms ? age_ms + asked_ms : MAX(config->lifetime_ms, age_ms + config->ttl_ms);
	*lifetime_ms = MIN(*lifetime_ms, most_ms);
	return 0;
}

int decide_token(const struct policy *policy, uint64_t asked_ms, uint64_t *ttl_ms,
		 struct error *err)
{
	if (policy->is_keyless)
		return error_set(
			err, ERR_DENIED,
			"this server needs no key, so a token would hold nobody back; give it "
			"CORDON_KEY, or `tenants` in a policy");
	if (asked_ms > TOKEN_TTL_MAX_MS)
		return error_set(err, ERR_DENIED, "ttl_ms: %s is over a token's limit of %s",
				 QUANTITY(UNIT_MS, asked_ms), QUANTITY(UNIT_MS, TOKEN_TTL_MAX_MS));
	*ttl_ms = asked_ms ?: TOKEN_TTL_MS;
	return 0;
}

int decide_job(const struct profile *profile, struct job_request *job, struct error *err)
{
	/* A tail waits in the runner's memory, so it has the smaller limit even when streamed. */
	bool passes_through =
		(job->streamed || tool_is_built_in(job->tool)) && job->keep == KEEP_HEAD;
	uint64_t max_output = passes_through ? profile->max_stream : profile->max_output;
	/* Each of these lasts as long as its caller likes, within the sandbox's lifetime. */
	bool is_open_ended = job->is_background || job->terminal.rows || job->port;
	uint64_t timeout_ms = is_open_ended ? UNLIMITED : profile->timeout_ms;

	if (!job->argv.count || !*job->argv.items[0])
		return error_set(err, ERR_INVALID, "argv: the program's name is missing");
	if (is_open_ended &&
	    (!job->streamed || (job->tool != TOOL_NONE && job->tool != TOOL_START_PROCESS)))
		return error_set(err, ERR_INVALID, "only a streamed job can go without a timeout");
	if (tools_decide_job(profile, job, err) < 0)
		return -1;
	for (size_t i = 0; i < job->env.count; i++)
		if (*job->env.items[i] == '=' || !strchr(job->env.items[i], '='))
			return error_set(err, ERR_INVALID, "env: a variable has no name");
	if (tighten(&timeout_ms, job->timeout_ms,
		    (struct bounds){ "timeout_ms", UNIT_MS, 1, profile->max_timeout_ms },
		    err) < 0 ||
	    tighten(&max_output, job->max_output,
		    (struct bounds){ "max_output_bytes", UNIT_BYTES, 1, max_output }, err) < 0)
		return -1;
	job->timeout_ms = timeout_ms;
	job->max_output = max_output;
	return 0;
}

int decide_file(const struct profile *profile, struct file_request *file, struct error *err)
{
	if (!*file->path)
		return error_set(err, ERR_INVALID, "path: it is missing");
	if (tools_decide_file(profile, file, err) < 0)
		return -1;
	file->max_bytes = profile->max_stream;
	file->timeout_ms = TRANSFER_TIMEOUT_MS;
	return 0;
}
