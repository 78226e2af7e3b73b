#include "cli/deploy.h"

#include "cli/misc.h"
#include "common/base/json.h"
#include "common/base/units.h"

#define PREFIX "DOCKER_SANDBOX"

/* Leaves *index alone if the variable is not set. */
static int read_choice(const char *name, struct strings choices, size_t *index, struct error *err)
{
	const char *value = env_text(name);

	if (!value)
		return 0;
	error_set(err, ERR_INVALID, "%s: \"%.64s\" is not one of", name, value);
	for (*index = 0; *index < choices.count; ++*index) {
		if (strcasecmp(value, choices.items[*index]) == 0)
			return 0;
		error_append(err, "%s %s", *index ? "," : "", choices.items[*index]);
	}
	return -1;
}

static int read_switch(const char *name, bool *is_on, struct error *err)
{
	static const char *words[] = { "0", "1", "false", "true", "no", "yes", "off", "on" };
	size_t index = *is_on;
	int result = read_choice(name, (struct strings){ words, COUNT(words) }, &index, err);

	*is_on = index % 2;
	return result;
}

static int read_amount(const char *name, enum unit unit, uint64_t *amount, struct error *err)
{
	if (!*amount && env_text(name) && quantity_parse(unit, env_text(name), amount, err) < 0)
		return error_prefix(err, "%s", name);
	return 0;
}

static int adjust_profile(struct options *options, bool keeps_disk, struct error *err)
{
	bool autocreates = true, stays_alive = false;

	if (read_switch(PREFIX "_AUTOCREATE", &autocreates, err) < 0 ||
	    read_switch(PREFIX "_KEEPALIVE", &stays_alive, err) < 0)
		return -1;
	if (!autocreates && !options->name)
		return error_set(err, ERR_INVALID,
				 "%s: nothing else could make a VM that has no name; set %s",
				 PREFIX "_AUTOCREATE", PREFIX);

	/* As flags, these defaults could not be waived on a host that lacks cgroups. */
	json_t *profile = json_pack(
		"{sb ss ss* ss* ss*}", "autocreate", autocreates, "max_lifetime", "none", "memory",
		options->limits.memory ? NULL : "2g", "cpus",
		options->limits.millicpus ? NULL : "2", "idle", stays_alive ? "none" : NULL);

	if (options->name && keeps_disk)
		json_object_update_new(
			profile, json_pack("{ss ss}", "teardown", "stop", "retention", "none"));
	options->adjustments = json_pack("{s{so}}", "profiles", "default", profile);
	return options->adjustments ? 0 : error_no_memory(err);
}

/* MCP clients often start their servers in one of these. */
static int check_folder(struct error *err)
{
	char here[PATH_MAX];

	if (!getcwd(here, sizeof(here)))
		return error_sys(err, "find the current folder");
	if (streq(here, "/") || contains_home(here))
		return error_set(err, ERR_DENIED,
				 "--deploy would give the VM %s, with your keys and settings; "
				 "start it in a project's folder",
				 here);
	return 0;
}

int deploy_configure(struct options *options, bool *ends_with_owners, struct error *err)
{
	static const char *teardowns[] = { "none", "remove", "stop" };
	size_t chosen = 0;
	uint64_t gc_hours = 0;
	bool is_read_only = false, passes_all = false;

	options->docker = true;
	options->name = options->name ?: env_text(PREFIX);
	options->ports = "1024-65535";
	/* A VM with no name never outlasts its owner here, so the hours are only checked. */
	if (check_name(PREFIX, options->name, err) < 0 || check_folder(err) < 0 ||
	    read_amount(PREFIX "_GC_HOURS", UNIT_COUNT, &gc_hours, err) < 0 ||
	    read_amount(PREFIX "_CPUS", UNIT_MILLICPUS, &options->limits.millicpus, err) < 0 ||
	    read_amount(PREFIX "_MEMORY", UNIT_BYTES, &options->limits.memory, err) < 0 ||
	    read_switch(PREFIX "_WORKSPACE_RO", &is_read_only, err) < 0 ||
	    read_choice(PREFIX "_TEARDOWN", (struct strings){ teardowns, COUNT(teardowns) },
			&chosen, err) < 0 ||
	    read_switch(PREFIX "_ENV_PASSTHROUGH", &passes_all, err) < 0)
		return -1;
	strings_add_list(&options->env, passes_all ? "*" : getenv(PREFIX "_ENV_ALLOWLIST") ?: "");
	strings_add(&options->mounts,
		    is_read_only ? ".:" SANDBOX_WORKSPACE : ".:" SANDBOX_WORKSPACE ":rw");
	if (!options->egress.count)
		strings_add(&options->egress, "public");
	*ends_with_owners = !streq(teardowns[chosen], "none");
	return adjust_profile(options, !streq(teardowns[chosen], "remove"), err);
}
