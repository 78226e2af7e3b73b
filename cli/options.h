/* The flags of every command, from one table that also makes --help. */
#pragma once

#include "common/wire/message.h"

enum command_bit {
	CMD_RUN = 1 << 0,
	CMD_SERVE = 1 << 1,
	CMD_CREATE = 1 << 2,
	CMD_LS = 1 << 3,
	CMD_EXEC = 1 << 4,
	CMD_MCP = 1 << 5,
	CMD_VERIFY = 1 << 6,
	CMD_DOCTOR = 1 << 7,
	CMD_LEASE = 1 << 8, /* renew and token */
	CMD_STATUS = 1 << 9,
	CMD_GC = 1 << 10,
	CMD_AUDIT = 1 << 11,
	CMD_JOBS = 1 << 12,
	CMD_LOGS = 1 << 13,
	CMD_KILL = 1 << 14,
	CMD_PORT = 1 << 15,
	CMD_CI = 1 << 16, /* what `ci run` has beyond run's */
	CMD_GITLAB = 1 << 17,
	CMD_IMAGE = 1 << 18,
	CMD_PRUNE = 1 << 19,   /* what `image prune` has beyond the rest */
	CMD_PUBLISH = 1 << 20, /* run, exec and shell */
	CMD_FORK = 1 << 21,
	CMD_SNAPSHOT = 1 << 22,
	CMD_SNAPSHOTS = 1 << 23, /* snapshot ls */
};

/* What was not given is NULL, 0 or false. */
struct options {
	const char *policy, *profile, *image, *name, *cwd, *user, *keep, *seccomp;
	const char *host, *port, *api_key, *egress_proxy, *egress_ca, *ports;
	const char *backend, *tools, *tools_runtime, *cors_origins, *api_prefix;
	const char *tenant, *event, *status, *job, *since, *signal, *emulation, *vm_image, *runtime;
	const char *namespace, *runner_image, *root, *job_user, *snapshot;
	struct limits limits;
	uint64_t timeout_ms, ttl_ms, idle_ms, max_output, max_sandboxes, count;
	struct strings env, mounts, allowed_runtimes, egress, credentials, published;
	struct strings artifacts, caches, secrets, labels;
	const char *cache_key;
	uint64_t max_artifacts, max_cache;
	bool all, json, dry_run, help, docker, deploy;
	bool tty, background, follow, forward, preview, remove, lists_egress, is_ignored;
	struct json_t *adjustments; /* to the policy that the flags make */
	struct strings operands;
	/* The first flag given that a policy file would decide for `serve` and `mcp`. */
	const char *policy_flag;
	/* The first that only the caller's own policy can allow, such as --mount. */
	const char *own_policy_flag;
};

/*
 * `leading` operands come before a job's command line, whose flags are its own. It is -1 for a
 * command that runs no job. `words` ends with NULL. A bad flag is fatal.
 */
void options_parse(struct options *options, unsigned command, int leading, char **words);

void options_print_help(unsigned command);
