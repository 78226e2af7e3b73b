#include "broker/setup/explain.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

#include "broker/policy/spec.h"
#include "broker/setup/host.h"
#include "common/base/image.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/journal.h"
#include "common/wire/scratch.h"
#include "common/wire/state_dir.h"

static json_t *launcher_describe(const struct launch *launch)
{
	struct error err;
	AUTO_FD int input = journal_new(&(struct msg){ MSG_LAUNCH, .launch = *launch }, 1, &err);
	AUTO_FD int output = journal_new(NULL, 0, &err);
	const char *const argv[] = { "cordon-launcher", "--describe", BUILD_FINGERPRINT, NULL };
	const int fds[] = { input, output, STDERR_FILENO };
	char path[PATH_MAX];

	if (process_sibling(backends[launch->backend].launcher, path, &err) < 0)
		return NULL;

	pid_t pid = process_spawn(path, argv, unconst(environ), fds, COUNT(fds), &err);

	if (pid < 0 || waitpid(pid, NULL, 0) < 0 || lseek(output, 0, SEEK_SET) < 0)
		return NULL;
	return json_loadfd(output, 0, NULL);
}

static void print_list(const char *label, struct strings list)
{
	for (size_t i = 0; i < list.count; i++)
		printf("%s%s", i ? ", " : label, list.items[i]);
}

static void print_ids(const char *label, struct ids ids)
{
	for (size_t i = 0; i < ids.count; i++)
		printf("%s%" PRIu32, i ? ", " : label, ids.items[i]);
}

static void print_profile(const struct profile *profile)
{
	struct limits limits = profile->limits;
	struct error cannot_fail;

	scratch_fit(&limits, &cannot_fail);
	printf("profile %s: %s", profile->name, backend_names[profile->backend]);
	if (profile->runtime)
		printf(" under %s", profile->runtime);
	if (profile->target)
		printf(" %s, with no isolation; ", profile->target);
	else
		printf("; memory %s, cpus %s, pids %s, disk %s, tmp %s%s, ",
		       QUANTITY(UNIT_BYTES, limits.memory),
		       QUANTITY(UNIT_MILLICPUS, limits.millicpus),
		       QUANTITY(UNIT_COUNT, limits.pids), QUANTITY(UNIT_BYTES, limits.disk),
		       QUANTITY(UNIT_BYTES, limits.tmp), limits.is_shared ? " (shared)" : "");
	if (profile->vm.has_docker)
		printf("its own Docker, ");
	if (profile->vm.emulation)
		printf("emulation (no security boundary), ");
	if (profile->root == ROOT_WRITABLE)
		printf("root writable, ");
	if (profile->scratch == SCRATCH_DISK)
		printf("scratch disk, ");
	if (profile->teardown == TEARDOWN_STOP)
		printf("teardown stop, retention %s, ", QUANTITY(UNIT_MS, profile->retention_ms));
	else if (profile->teardown == TEARDOWN_NONE)
		printf("teardown none, ");
	printf("timeout %s (at most %s); tools%s", QUANTITY(UNIT_MS, profile->timeout_ms),
	       QUANTITY(UNIT_MS, profile->max_timeout_ms), profile->tools ? "" : " none");
	for (size_t tool = 0, shown = 0; tool < TOOL_COUNT; tool++)
		if (profile->tools & TOOL_BIT(tool))
			printf("%s%s", shown++ ? ", " : " ", tool_names[tool]);
	print_list("; images ", profile->images);
	if (profile->backend == BACKEND_KUBERNETES)
		printf("; namespace %s", profile->pod.cluster.namespace);
	if (profile->loopback == LOOPBACK_ANY)
		printf("; loopback any");
	print_list("; node_selector ", profile->pod.node_selector);
	print_list("; preload ", profile->vm.preload);
	print_list("; env_allow ", profile->env_allow);
	for (size_t limit = 0, shown = 0; limit < LIMIT_COUNT; limit++)
		if (profile->allow_unenforced >> limit & 1)
			printf("%s%s", shown++ ? ", " : "; allow_unenforced ", limit_names[limit]);
	if (profile->pool)
		printf("; pool %" PRIu64, profile->pool);
	if (profile->reuse)
		printf("; reuse for a tenant, %" PRIu64 " times", profile->max_uses);
	for (size_t i = 0; i < profile->egress.count; i++)
		printf("%s%s", i ? ", " : "; egress ", profile->egress.rules[i].text);
	for (size_t i = 0; i < profile->secrets.count; i++)
		print_list(FORMAT("; credential %s for ", profile->secrets.items[i].name),
			   profile->secrets.items[i].hosts);
	if (profile->ports.first)
		printf("; ports %" PRIu64 "-%" PRIu64, profile->ports.first, profile->ports.last);
	if (profile->has_open_ports)
		printf("; ports_open_to any");
	print_ids("; ports_open_to ", profile->port_visitors);
	for (size_t i = 0; i < profile->mounts.count; i++) {
		const struct mount *mount = &profile->mounts.items[i];

		printf("%s%s:%s:%s", i ? ", " : "; mounts ", mount->host, mount->path,
		       mount->writable ? "rw" : "ro");
	}
	printf("\n");
}

static void print_held_limits(const uint64_t *limits)
{
	for (size_t i = 0; i < HELD_COUNTERS; i++)
		if (limits[i] < UNLIMITED)
			printf("%s%s %s", i ? ", " : "", quota_keys[i],
			       QUANTITY(quota_units[i], limits[i]));
}

static void print_tenant(const struct tenant *tenant)
{
	printf("tenant %s%s: keys %zu, ", tenant->name, tenant->is_admin ? " (admin)" : "",
	       tenant->keys.count);
	if (tenant->retired_keys.count)
		printf("retired_keys %zu, ", tenant->retired_keys.count);
	if (tenant->uids.count || tenant->groups.count)
		printf("uids %zu, groups %zu, ", tenant->uids.count, tenant->groups.count);
	if (tenant->is_metrics_only) {
		printf("metrics only\n");
		return;
	}
	printf("%s", tenant->is_per_user ? "for each user: " : "");
	print_held_limits(tenant->limits);
	printf(", max_jobs %" PRIu64, tenant->limits[COUNTER_JOBS]);
	if (tenant->limits[COUNTER_RATE] < UNLIMITED)
		printf(", max_rate %" PRIu64 " in %s", tenant->limits[COUNTER_RATE],
		       QUANTITY(UNIT_MS, tenant->rate_period_ms));
	printf(", max_audit %s a day", QUANTITY(UNIT_BYTES, tenant->limits[COUNTER_AUDIT_BYTES]));
	print_list("; profiles ", tenant->profiles);
	print_list("; runtimes ", tenant->runtimes);
	printf("\n");
}

/* These are valid, and seldom meant. */
static void warn_of_quota(const struct policy *policy, const struct tenant *tenant, size_t counter)
{
	uint64_t own = tenant->limits[counter], hosts = policy->host_limits[counter], largest = 0;

	for (size_t i = 0; i < tenant->profiles.count; i++) {
		const struct profile *profile = policy_profile(policy, tenant->profiles.items[i]);
		uint64_t need = config_need(profile->backend, &profile->limits, counter);

		largest = MAX(largest, need);
		if (need > MIN(own, hosts))
			log_line("warning: tenant %s: one sandbox of profile %s is over %s %s",
				 tenant->name, tenant->profiles.items[i],
				 need > own ? "its" : "the host's", quota_keys[counter]);
	}
	if ((policy->tenant_count > 1 || tenant->is_per_user) && hosts < UNLIMITED &&
	    own >= hosts && largest * tenant->limits[COUNTER_SANDBOXES] >= hosts)
		log_line("warning: tenant %s can take all of the host's %s, and keep the others "
			 "waiting",
			 tenant->name, quota_keys[counter]);
}

static void warn_of_pools(const struct policy *policy, size_t counter)
{
	uint64_t held = 0;

	for (size_t i = 0; i < policy->profile_count; i++) {
		const struct profile *profile = &policy->profiles[i];

		held += profile->pool * config_need(profile->backend, &profile->limits, counter);
	}
	if (held >= policy->host_limits[counter])
		log_line("warning: the pools take all of the host's %s, so a request that misses "
			 "them will end one of their sandboxes",
			 quota_keys[counter]);
}

int explain_audit_path(const struct policy *policy, struct error *err)
{
	char path[PATH_MAX];

	if (host_state_dir(policy, path, err) < 0)
		return -1;
	printf("%s/" AUDIT_FILE_NAME, path);
	return 0;
}

static const char *logins_for(const struct policy *policy, const char *image)
{
	for (const struct profile *profile = policy->profiles;
	     profile < policy->profiles + policy->profile_count; profile++)
		for (size_t i = 0; i < profile->images.count; i++)
			if (profile->backend == BACKEND_LOCAL && profile->registry_auth &&
			    image_matches(profile->images.items[i], image))
				return profile->registry_auth;
	return "";
}

int explain_image_store(const struct policy *policy, const char *image, struct error *err)
{
	char path[PATH_MAX];

	if (host_state_dir(policy, path, err) < 0)
		return -1;
	printf("%s\n%s", path, logins_for(policy, image));
	return 0;
}

int explain_policy(const struct policy *policy)
{

	printf("%s is valid\n", policy->saved.source);
	print_list("listen: ", policy->listen);
	print_list("; runtimes ", policy->keyless.runtimes);
	print_ids("; uids ", policy->keyless.uids);
	printf("%s%s\nhost: ", policy->tls.key_path ? "; TLS" : "",
	       policy->is_keyless ? "; no key is needed" : "");
	print_held_limits(policy->host_limits);
	printf(", max_queue %" PRIu64 ", max_wait %s\n", policy->host_limits[COUNTER_QUEUED],
	       QUANTITY(UNIT_MS, policy->max_wait_ms));
	for (size_t i = 0; i < policy->profile_count; i++)
		print_profile(&policy->profiles[i]);
	for (size_t i = 0; !policy->is_keyless && i < policy->tenant_count; i++)
		print_tenant(&policy->tenants[i]);
	fflush(stdout);
	for (size_t counter = 0; counter < HELD_COUNTERS; counter++)
		warn_of_pools(policy, counter);
	for (size_t i = 0; i < policy->tenant_count; i++)
		for (size_t counter = 0; counter < HELD_COUNTERS; counter++)
			warn_of_quota(policy, &policy->tenants[i], counter);
	return 0;
}

static json_t *describe_limits(const struct sandbox_config *config, uint64_t timeout_ms)
{
	const struct limits *limits = &config->limits;
	json_t *accepted = json_array();

	for (size_t limit = 0; limit < LIMIT_COUNT; limit++)
		if (config->waived >> limit & 1)
			json_array_append_new(accepted, json_string(limit_names[limit]));
	return json_pack(
		"{ss ss ss ss ss ss ss ss so}", "memory", QUANTITY(UNIT_BYTES, limits->memory),
		"cpus", QUANTITY(UNIT_MILLICPUS, limits->millicpus), "pids",
		QUANTITY(UNIT_COUNT, limits->pids), "open_files",
		QUANTITY(UNIT_COUNT, limits->open_files), "disk",
		QUANTITY(UNIT_BYTES, limits->disk), "tmp", QUANTITY(UNIT_BYTES, limits->tmp), "shm",
		QUANTITY(UNIT_BYTES, limits->shm), "timeout", QUANTITY(UNIT_MS, timeout_ms),
		"allow_unenforced", accepted);
}

static json_t *describe_egress(const struct egress *egress)
{
	json_t *rules = egress->count ? json_array() : NULL;

	for (size_t i = 0; i < egress->count; i++)
		json_array_append_new(rules, json_string(egress->rules[i].text));
	return rules;
}

int explain_sandbox(const struct policy *policy, int argc, char **argv, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	char runner_path[PATH_MAX];
	struct server server = { .runner_path = runner_path, .cgroup_parent = "" };
	struct spec spec = { &server, policy, &(struct start){ "ID", "" }, &policy->owner };
	struct uid_range range;
	struct launch launch;

	if (argc != 7)
		return error_set(err, ERR_INVALID, "--explain takes seven arguments");

	struct sandbox_request request = {
		.profile = argv[0],
		.image = argv[1],
		.name = "",
		.language = "",
		.limits = { .memory = strtoull(argv[2], NULL, 10),
			    .millicpus = strtoull(argv[3], NULL, 10),
			    .pids = strtoull(argv[4], NULL, 10),
			    .disk = strtoull(argv[5], NULL, 10) },
	};
	struct job_request job = { .argv = { (const char *[]){ "any" }, 1 },
				   .timeout_ms = strtoull(argv[6], NULL, 10) };

	if (process_sibling("cordon-runner", runner_path, err) < 0 ||
	    host_go_stateless(policy, &server, err) < 0 ||
	    decide_sandbox(policy, policy->tenants, &request, &spec.config, err) < 0 ||
	    decide_job(spec.config.profile, &job, err) < 0)
		return -1;

	int needs_uid = spec_choose_user(&spec, &range, err);

	/* Which one is settled only at a real start. */
	if (needs_uid > 0)
		spec.uid = spec.gid = range.first + 1;
	if (needs_uid < 0 || spec_launch(&spec, &arena, &launch, err) < 0)
		return -1;

	const struct profile *profile = spec.config.profile;

	if (launch.has_writable_root)
		spec.uid = spec.gid = 0;
	if (profile->target)
		return error_set(err, ERR_INVALID,
				 "profile %s runs jobs in %s, which is someone else's; Cordon sets "
				 "no isolation there",
				 profile->name, profile->target);

	AUTO_JSON json_t *settings =
		json_pack("{ss ss sI sI ss ss so* ss so so}", "profile", profile->name, "backend",
			  backend_names[profile->backend], "uid", (json_int_t)spec.uid, "gid",
			  (json_int_t)spec.gid, "cwd", profile->cwd ?: SANDBOX_WORKSPACE, "network",
			  "none", "egress", describe_egress(&profile->egress), "seccomp",
			  profile->seccomp == SECCOMP_DEBUG ? "debug" : "default", "limits",
			  describe_limits(&spec.config, job.timeout_ms), "launch",
			  launcher_describe(&launch));

	if (json_dumpf(settings, stdout, JSON_INDENT(2)) < 0)
		return error_set(err, ERR_UNAVAILABLE, "cannot print the settings");
	printf("\n");
	return 0;
}
