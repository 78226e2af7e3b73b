/* The decisions that the monitor has no part in, and so does not link. */
#include "broker/policy/decide.h"

#include <sodium.h>
#include <stdio.h>

#define TRANSFER_TIMEOUT_MS HOUR_MS
#define TOKEN_TTL_MS (10 * MINUTE_MS)
#define TOKEN_TTL_MAX_MS HOUR_MS
#define PREVIEW_TTL_MS HOUR_MS
#define PREVIEW_TTL_MAX_MS (24 * HOUR_MS)

bool decide_work_goes_on(const struct policy *policy, const struct tenant *tenant,
			 const struct identity *identity)
{
	return tenant &&
	       (identity_is_blank(identity) || tenant == decide_tenant(policy, identity) ||
		keys_contain(tenant->retired_keys, identity->key_hash));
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
	if (decide_target_runtime(tenant, runtime, target, err) < 0)
		return -1;
	crypto_hash_sha256(hash, (const uint8_t *)runtime, strlen(runtime));
	snprintf(target->name, sizeof(target->name), "runtime-%s",
		 sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hex) / 2));
	return 0;
}

static const struct language *find_language(const struct profile *profile, const char *name,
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

int decide_spare(const struct profile *profile, struct sandbox_config *config, struct error *err)
{
	*config = config_of(profile);
	return decide_contents(profile, "", &(struct limits){ 0 }, config, err);
}

int decide_sandbox(const struct policy *policy, const struct tenant *tenant,
		   const struct sandbox_request *request, struct sandbox_config *config,
		   struct error *err)
{
	const char *name = *request->profile ? request->profile : tenant->profiles.items[0];

	/* One answer whether or not it exists, so that no tenant learns of another's profiles. */
	if (!strings_contain(tenant->profiles, name)) {
		error_set(err, ERR_DENIED, "profile: \"%s\" is not one of yours: ", name);
		for (size_t i = 0; i < tenant->profiles.count; i++)
			error_append(err, "%s%s", i ? ", " : "", tenant->profiles.items[i]);
		return -1;
	}
	if (*request->name && !text_is_name(request->name))
		return error_set(err, ERR_INVALID, "name: \"%s\" is not " NAME_RULE, request->name);

	const struct profile *profile = policy_profile(policy, name);

	*config = config_of(profile);

	config->ttl_ms = request->ttl_ms;
	config->is_removed_at_expiry = request->is_removed_at_expiry;

	if (profile->teardown == TEARDOWN_NONE && !request->one_shot)
		config->idle_ms = UNLIMITED;

	const struct language *language = NULL;

	if (*request->language && !(language = find_language(profile, request->language, err)))
		return -1;
	if (language && language->image)
		snprintf(config->image, sizeof(config->image), "%s", language->image);
	if (decide_contents(profile, request->image, &request->limits, config, err) < 0)
		return -1;
	return decide_tighten(&config->lifetime_ms, request->ttl_ms,
			      (struct bounds){ "ttl_ms", UNIT_MS, 1, profile->max_lifetime_ms },
			      err);
}

/* The names of the assignments, and their size. */
static int check_list(const char *field, struct strings list, bool has_names, size_t *size,
		      struct error *err)
{
	for (size_t i = 0; i < list.count; i++) {
		if (has_names && (*list.items[i] == '=' || !strchr(list.items[i], '=')))
			return error_set(err, ERR_INVALID, "%s: an entry has no name", field);
		if ((*size += strlen(list.items[i])) > ATTRIBUTES_BYTES_MAX)
			return error_set(
				err, ERR_TOO_LARGE,
				"%s: a sandbox's env, labels and egress may have %s together",
				field, QUANTITY(UNIT_BYTES, ATTRIBUTES_BYTES_MAX));
	}
	return 0;
}

int decide_attributes(const struct profile *profile, const struct attributes *attributes,
		      struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	size_t size = 0;

	if (check_list("labels", attributes->labels, true, &size, err) < 0 ||
	    check_list("egress", attributes->egress, false, &size, err) < 0 ||
	    check_list("env", attributes->env, true, &size, err) < 0)
		return -1;
	if (attributes->has_egress && (backend_is_attached(profile->backend) ||
				       profile->allow_unenforced >> LIMIT_NETWORK & 1))
		return error_set(err, ERR_DENIED, "egress: profile %s cannot limit the network",
				 profile->name);
	/* A connection needs both sets of rules, so those that are too wide by now do no harm. */
	for (size_t i = 0; !attributes->inherits_egress && i < attributes->egress.count; i++) {
		struct egress_rule rule = { 0 };

		if (egress_parse_rule(attributes->egress.items[i], &rule, &arena, err) < 0)
			return error_prefix(err, "egress");
		if (!egress_covers(&profile->egress, &rule))
			return error_set(err, ERR_DENIED,
					 "egress: %.300s is more than profile %s allows", rule.text,
					 profile->name);
	}
	return 0;
}

static int require(const struct profile *profile, uint64_t tool, struct error *err)
{
	if (tools_include(profile->tools, tool))
		return 0;
	return error_set(err, ERR_DENIED, "tools: this needs %s, which profile %s does not list",
			 tool_names[tool], profile->name);
}

/* For run_code, also puts the language's command in place of its name. */
static int decide_tool(const struct profile *profile, struct job_request *job, struct error *err)
{
	if (require(profile, job->tool ?: TOOL_EXEC_SHELL_COMMAND, err) < 0)
		return -1;
	if (job->tool != TOOL_NONE && (job->port || job->watch || job->terminal.rows))
		return error_set(err, ERR_DENIED, "a tool has no terminal and no port");
	/* With variables such as LD_PRELOAD, a search's git would run whatever the caller liked. */
	if (job->tool != TOOL_NONE && job->tool != TOOL_RUN_CELL && job->env.count)
		return error_set(err, ERR_DENIED, "env: a tool takes none");
	if (job->tool != TOOL_RUN_CODE)
		return 0;

	const struct language *language = find_language(profile, job->argv.items[0], err);

	if (!language)
		return -1;
	job->argv = language->command;
	return 0;
}

int decide_renewal(const struct sandbox_config *config, uint64_t age_ms, uint64_t asked_ms,
		   uint64_t *lifetime_ms, struct error *err)
{
	uint64_t most_ms = MAX(config->max_lifetime_ms, config->lifetime_ms);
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
	if (asked_ms > TOKEN_TTL_MAX_MS && asked_ms != UNLIMITED)
		return error_set(err, ERR_DENIED, "ttl_ms: %s is over a token's limit of %s",
				 QUANTITY(UNIT_MS, asked_ms), QUANTITY(UNIT_MS, TOKEN_TTL_MAX_MS));
	*ttl_ms = asked_ms ?: TOKEN_TTL_MS;
	return 0;
}

/* Even with no keys, since it admits a visitor whom the kernel would not vouch for. */
int decide_preview(const struct profile *profile, uint64_t asked_ms, uint64_t *ttl_ms,
		   struct error *err)
{
	if (asked_ms > PREVIEW_TTL_MAX_MS)
		return error_set(err, ERR_DENIED, "ttl_ms: %s is over a preview's limit of %s",
				 QUANTITY(UNIT_MS, asked_ms),
				 QUANTITY(UNIT_MS, PREVIEW_TTL_MAX_MS));
	*ttl_ms = asked_ms ?: PREVIEW_TTL_MS;
	return require(profile, TOOL_EXEC_SHELL_COMMAND, err);
}

static int decide_user(const struct profile *profile, const char **user, bool is_optional,
		       struct error *err)
{
	if (!*(*user ?: "") || profile->root == ROOT_WRITABLE)
		return 0;
	*user = "";
	return is_optional
		       ? 0
		       : error_set(err, ERR_DENIED,
				   "user: a job can choose one only under `root: writable`, which "
				   "profile %s lacks",
				   profile->name);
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
	if (decide_tool(profile, job, err) < 0 ||
	    decide_user(profile, &job->user, job->user_is_optional, err) < 0)
		return -1;
	for (size_t i = 0; i < job->env.count; i++)
		if (*job->env.items[i] == '=' || !strchr(job->env.items[i], '='))
			return error_set(err, ERR_INVALID, "env: a variable has no name");
	if (decide_tighten(&timeout_ms, job->timeout_ms,
			   (struct bounds){ "timeout_ms", UNIT_MS, 1, profile->max_timeout_ms },
			   err) < 0 ||
	    decide_tighten(&max_output, job->max_output,
			   (struct bounds){ "max_output_bytes", UNIT_BYTES, 1, max_output },
			   err) < 0)
		return -1;
	job->timeout_ms = timeout_ms;
	job->max_output = max_output;
	return 0;
}

/* A job could read and write all that a snapshot does. */
int decide_snapshots(const struct profile *profile, struct error *err)
{
	return require(profile, TOOL_EXEC_SHELL_COMMAND, err);
}

int decide_file(const struct profile *profile, struct file_request *file, struct error *err)
{
	static const uint64_t needs[FILE_OP_COUNT] = {
		[FILE_READ] = TOOL_READ_FILE,
		[FILE_PACK] = TOOL_READ_FILE,
		[FILE_LIST] = TOOL_FILE_GLOB_SEARCH,
		[FILE_STAT] = TOOL_FILE_GLOB_SEARCH,
	};

	file->timeout_ms = TRANSFER_TIMEOUT_MS;
	/* A snapshot has quotas of its own. */
	if (file->op >= FILE_PAUSE) {
		file->max_bytes = UNLIMITED;
		return decide_snapshots(profile, err);
	}
	if (!*file->path)
		return error_set(err, ERR_INVALID, "path: it is missing");
	if ((file->op == FILE_PACK && require(profile, TOOL_FILE_GLOB_SEARCH, err) < 0) ||
	    require(profile, needs[file->op] ?: TOOL_WRITE_FILE, err) < 0)
		return -1;
	file->max_bytes = profile->max_stream;
	return decide_user(profile, &file->owner, file->owner_is_optional, err);
}
