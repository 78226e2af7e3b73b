/* A checked policy. docs/policy.md describes each key. */
#pragma once

#include "common/wire/message.h"

#define LISTENERS_MAX 16

/* The least that a sandbox can start with. */
#define MILLICPUS_MIN 10
#define PIDS_MIN 16

struct mount {
	const char *host, *path;
	bool writable;
};

struct mounts {
	struct mount *items; /* sorted, so that a parent comes before what lies in it */
	size_t count;
};

struct user {
	bool is_set;
	uint64_t uid, gid;
};

/* Limits that a host may be unable to apply. */
enum gap {
	GAP_MEMORY,
	GAP_SWAP,
	GAP_CPUS,
	GAP_PIDS,
	GAP_COUNT
};
extern const char *const gap_names[GAP_COUNT + 1];

enum pull {
	PULL_MISSING,
	PULL_NEVER
};
/* For run_code. The command gets the source on its standard input. */
struct language {
	const char *name;
	const char *image; /* normalized; NULL for the profile's default */
	struct strings command;
};

struct languages {
	const struct language *items;
	size_t count;
};

struct profile {
	const char *name;
	uint64_t backend, pull, seccomp;
	const char *socket; /* NULL for the policy's */
	const char *registry_auth, *target;
	struct strings images; /* normalized */
	struct limits limits;  /* a scratch size that nobody set is 0 */
	uint64_t timeout_ms, max_timeout_ms, max_lifetime_ms, idle_ms;
	uint64_t max_output, max_stream;
	struct user user;
	const char *cwd; /* NULL for the backend's own */
	struct strings env_allow, env;
	struct mounts mounts;
	uint64_t allow_unenforced; /* a bit for each enum gap */
	uint64_t tools;
	struct languages languages;
	bool is_pinned;
};

struct tenant {
	const char *name;
	struct strings keys;     /* SHA-256, in lower-case hex */
	struct strings profiles; /* each exists; the first is the default */
	struct strings runtimes; /* patterns */
	uint64_t max_sandboxes;
};

struct uid_range {
	uint64_t first, last;
};

struct policy {
	struct arena arena;
	uint64_t version;
	struct strings listen, origins;
	const char *state_dir;                                  /* NULL for the default */
	const char *docker_socket, *podman_socket, *ssh_config; /* the last two may be NULL */
	const char *api_prefix;
	bool has_tools_route;
	struct tenant keyless; /* the rights of the one tenant, where there are no others */
	struct uid_range uid_range;
	struct profile *profiles;
	size_t profile_count;
	struct tenant *tenants;
	size_t tenant_count;
	bool is_keyless; /* one tenant, who may use every profile */
};

/* Errors start with "source:line: ", unless `source` is NULL. Always call policy_done(). */
int policy_parse(struct policy *policy, struct slice yaml, const char *source, struct error *err);
int policy_read(struct policy *policy, int fd, const char *source, struct error *err);
void policy_done(struct policy *policy);

/* Replaces the tenants with one that needs no key. */
int policy_make_keyless(struct policy *policy, struct error *err);

/* Whether this policy may listen there. */
int policy_check_listen(const struct policy *policy, const char *text, struct error *err);

const struct profile *policy_profile(const struct policy *policy, const char *name);
