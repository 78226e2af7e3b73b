/* A checked policy. docs/policy.md describes each key. */
#pragma once

#include "common/base/units.h"
#include "common/net/egress.h"
#include "common/wire/limits.h"

#define PROFILES_MAX 1024
#define SANDBOXES_MAX 4096
#define SNAPSHOTS_MAX 65536

/* The least that a sandbox can start with. */
#define MILLICPUS_MIN 10
#define PIDS_MIN 16
#define DOCKER_MEMORY_MIN GIB

#define AUDIT_BYTES_MIN (64 * KIB)

struct mount {
	const char *host, *path;
	bool writable;
	const struct node *node; /* where it is written */
};

struct mounts {
	struct mount *items; /* sorted, so that a parent comes before what lies in it */
	size_t count;
};

/* Stands for the caller's name in a mount, and for the caller in `user`. */
#define USER_MARK "{user}"

struct user {
	bool is_set, is_callers;
	uint64_t uid, gid;
};

static inline bool user_is_root(const struct user *user)
{
	return user->is_set && !user->is_callers && user->uid == 0;
}

enum pull {
	PULL_MISSING,
	PULL_NEVER
};
enum root {
	ROOT_READ_ONLY,
	ROOT_WRITABLE
};
enum reuse {
	REUSE_NEVER,
	REUSE_TENANT
};
enum loopback {
	LOOPBACK_TCP,
	LOOPBACK_ANY
};
enum scratch {
	SCRATCH_MEMORY,
	SCRATCH_DISK
};
enum teardown {
	TEARDOWN_REMOVE,
	TEARDOWN_STOP,
	TEARDOWN_NONE
};

/* Ends with NULL. */
extern const char *const teardown_names[];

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

/* Users or groups of this machine. */
struct ids {
	uint32_t *items;
	size_t count;
};

static inline bool ids_contain(struct ids ids, uint32_t wanted)
{
	for (size_t i = 0; i < ids.count; i++)
		if (ids.items[i] == wanted)
			return true;
	return false;
}

struct secrets {
	const struct secret *items;
	size_t count;
};

struct profile {
	const char *name;
	uint64_t backend, pull, seccomp, root;
	const char *socket; /* NULL for the policy's */
	const char *registry_auth, *target;
	const char *runtime;   /* NULL for the engine's default */
	struct strings images; /* normalized */
	struct limits limits;  /* a scratch size that nobody set is 0 */
	uint64_t timeout_ms, max_timeout_ms, max_lifetime_ms, idle_ms;
	uint64_t max_output, max_stream;
	struct user user;
	const char *cwd; /* NULL for the backend's own */
	struct strings env_allow, env;
	struct mounts mounts;
	uint64_t allow_unenforced; /* a bit for each enum limit */
	uint64_t tools;
	struct languages languages;
	uint64_t pool, reuse, max_uses;
	struct egress egress;
	struct secrets secrets;
	const char *egress_ca; /* or NULL */
	struct port_range ports;
	struct ids port_visitors; /* beside its owners */
	bool has_open_ports;      /* to any account */
	uint64_t max_connections;
	uint64_t scratch, teardown, retention_ms;
	struct vm_settings vm; /* its image is NULL for the default */
	struct pod_settings pod;
	uint64_t loopback; /* which sockets a pod's jobs get */
	bool is_pinned, autocreates;
	bool names_user; /* USER_MARK is in it somewhere */
};

struct tenant {
	const char *name;
	uint64_t id; /* the same after a reload, unless the name has passed to someone else */
	struct strings keys;         /* SHA-256, in lower-case hex */
	struct strings retired_keys; /* refused, though what they started goes on */
	struct strings adopted;      /* workspaces that an earlier holder of its name left */
	struct ids uids, groups;     /* of local users, who need no key on a Unix socket */
	bool is_per_user, is_admin;
	bool is_metrics_only;    /* and so it has no profile */
	struct strings profiles; /* each exists; the first is the default */
	struct strings runtimes; /* patterns */
	uint64_t limits[LIMITED_COUNTERS];
	uint64_t rate_period_ms; /* in which it may make limits[COUNTER_RATE] requests */
	uint64_t max_workspaces;
	struct secrets secrets;
};

struct tls {
	const char *certificate_path, *key_path; /* NULL without TLS */
};

struct uid_range {
	uint64_t first, last;
};

struct policy {
	struct arena arena;
	size_t holders;
	struct slice text;
	const struct node *document;
	struct saved_policy saved;
	struct person owner; /* whom {user} stands for where there are no tenants */
	uint64_t version;
	char digest[64 + 1]; /* of its text, for the audit log */
	struct strings listen, origins;
	const char *state_dir;                                  /* NULL for the default */
	const char *docker_socket, *podman_socket, *ssh_config; /* the last two may be NULL */
	const char *api_prefix, *preview_domain;
	bool has_tools_route;
	struct tls tls;
	struct egress_proxy egress_proxy;
	uint64_t host_limits[LIMITED_COUNTERS], max_wait_ms, drain_ms;
	struct tenant keyless; /* the rights of the one tenant, where there are no others */
	struct uid_range uid_range, pod_uid_range; /* the same, if the policy has one */
	struct profile *profiles;
	size_t profile_count;
	struct tenant *tenants;
	size_t tenant_count;
	struct error missing_name; /* the first user or group that this machine lacks */
	bool is_keyless;           /* one tenant, who may use every profile */
};

/* A sandbox holds the policy that it was made under, which a reload may have replaced. */

struct policy *policy_hold(struct policy *policy);
void policy_release(struct policy *policy);

/* Replaces the tenants with one that needs no key. */
int policy_make_keyless(struct policy *policy, struct error *err);

/* Whether a TCP port is kept from sandboxes, so that a page from there can be trusted. */
bool policy_reserves_port(const struct policy *policy, uint64_t port);

const struct profile *policy_profile(const struct policy *policy, const char *name);
const struct tenant *policy_tenant(const struct policy *policy, const char *name);

/* Why the profile's sandboxes cannot have a kept workspace, or NULL. */
const char *profile_obstacle_to_keeping(const struct profile *profile);

/* Root, the server's account or the one that started it. None gains by reaching its sockets. */
bool policy_is_owner(const struct policy *policy, uint32_t uid);

/* Every caller is checked. A socket that only its owner may use is closed to the rest as well. */
mode_t policy_socket_mode(const struct policy *policy);

/* For the held counters. */
extern const char *const quota_keys[HELD_COUNTERS];
extern const enum unit quota_units[HELD_COUNTERS];
