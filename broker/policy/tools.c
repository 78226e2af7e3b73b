#include "broker/policy/tools.h"

#include <fnmatch.h>
#include <sodium.h>
#include <stdio.h>

static int require(const struct profile *profile, uint64_t tool, struct error *err)
{
	if (tools_include(profile->tools, tool))
		return 0;
	return error_set(err, ERR_DENIED, "tools: this needs %s, which profile %s does not list",
			 tool_names[tool], profile->name);
}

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

int tools_decide_job(const struct profile *profile, struct job_request *job, struct error *err)
{
	if (require(profile, job->tool ?: TOOL_EXEC_SHELL_COMMAND, err) < 0)
		return -1;
	if (job->tool != TOOL_NONE && (job->port || job->terminal.rows))
		return error_set(err, ERR_DENIED, "a tool has no terminal and no port");
	/* With variables such as LD_PRELOAD, a search's git would run whatever the caller liked. */
	if (job->tool != TOOL_NONE && job->env.count)
		return error_set(err, ERR_DENIED, "env: a tool takes none");
	if (job->tool != TOOL_RUN_CODE)
		return 0;

	const struct language *language = tools_language(profile, job->argv.items[0], err);

	if (!language)
		return -1;
	job->argv = language->command;
	return 0;
}

int tools_decide_file(const struct profile *profile, const struct file_request *file,
		      struct error *err)
{
	if (file->op == FILE_PACK && require(profile, TOOL_FILE_GLOB_SEARCH, err) < 0)
		return -1;
	return require(profile, file_op_takes_input(file->op) ? TOOL_WRITE_FILE : TOOL_READ_FILE,
		       err);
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

static int decide_runtime(const struct tenant *tenant, const char *text, struct place *place,
			  struct error *err)
{
	/* The two fixed messages are those of llama-server's contract. */
	if (place->profile->is_pinned)
		return error_set(err, ERR_DENIED,
				 "x-tool-runtime is not allowed when --tools-runtime is set");
	if (runtime_parse(text, &place->runtime, err) < 0)
		return -1;
	if (!backend_is_attached(place->runtime.backend))
		return error_set(err, ERR_INVALID,
				 "tool runtime must name a running container: %.300s", text);
	if (tools_allow_runtime(tenant, place->runtime))
		return 0;
	return error_set(err, ERR_DENIED,
			 "x-tool-runtime: %s is not allowed; the server can allow it with "
			 "--allow-runtime, or a tenant's `runtimes`",
			 text);
}

int tools_decide_place(const struct policy *policy, const struct tenant *tenant, const char *name,
		       const char *runtime, struct place *place, struct error *err)
{
	uint8_t hash[crypto_hash_sha256_BYTES];
	char hex[32 + 1];

	*place = (struct place){ .profile = policy_profile(policy, tenant->profiles.items[0]) };
	if (!*runtime) {
		snprintf(place->name, sizeof(place->name), "%s", *name ? name : DEFAULT_SANDBOX);
		return 0;
	}
	if (decide_runtime(tenant, runtime, place, err) < 0)
		return -1;
	crypto_hash_sha256(hash, (const uint8_t *)runtime, strlen(runtime));
	snprintf(place->name, sizeof(place->name), "runtime-%s",
		 sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hex) / 2));
	return 0;
}
