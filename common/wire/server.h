/* The parts of messages that only the broker's own processes exchange. */
#pragma once

#include "common/base/util.h"

#define SECRET_SIZE 32
#define NAME_HASH_SIZE 16
#define KEY_HASH_SIZE (64 + 1)
#define KEPT_OUTPUT_MAX (16 * MIB)
#define NO_ID UINT32_MAX

/* Debian and systemd both leave these to no account. */
enum {
	PROXY_UID = 65529,
	STORE_UID,
	CORE_UID
};

/* What a caller has proved: a key, or being a local user. Tokens hold it as it is. */
struct identity {
	bool is_local;
	char key_hash[KEY_HASH_SIZE];
	uint32_t uid, gid, group;
};

/* A local user. Only the monitor can make the proof, so the core cannot name one who never called.
 */
struct person {
	uint64_t uid, gid, group;
	const char *name;      /* empty if there is none that fits in a path */
	const char *name_hash; /* of whatever name there is */
	const char *proof;
	bool is_known; /* to the system's list of users */
};

#define NOBODY ((struct person){ .name = "", .name_hash = "", .proof = "" })

/* What signs for the hosts that have credentials, in PEM. Both are empty if no policy can need it.
 */
struct authority {
	const char *certificate;
	const char *key; /* the monitor gives it only to proxies */
};

#define AUTHORITY_PEM_MAX (2 * KIB)
#define MAKE_AUTHORITY_FLAG "--make-authority"
/* From the monitor to a proxy whose rules are no longer the policy's. */
#define SIGNAL_RETIRE SIGUSR1

enum server_mode {
	MODE_SERVE,
	MODE_PRIVATE, /* for one `cordon run` or `mcp`, which reports failures itself */
	MODE_SWEEP,   /* for `cordon gc --policy` */
	MODE_COUNT
};

/* What is settled when a server starts, and what it counts. A descriptor of 0 is none. */
struct server {
	uint64_t mode;
	bool keeps_state, tries_first;
	uint64_t failure_status;
	const char *id, *runner_path, *temporary_dir;
	const char *workspaces_dir; /* empty with no state_dir */
	const char *state_dir; /* which any server may keep images in; empty if there is no HOME */
	const char *store_dir; /* empty if nothing is stored */
	const char *address;   /* sets apart the servers that share that */
	const char *cgroup_parent;  /* on cgroup v2, where the local backend may make its own */
	const char *cgroup_problem; /* why there is none */
	const char *boot_id;        /* what tells this kernel from a VM's */
	struct strings announcement;
	struct slice token_secret, proof_secret; /* the core is given only the first */
	struct authority authority;
	uint64_t policy_fd, claims_fd, uids_fd, lifeline_fd, empty_root_fd;
	uint64_t sandboxes_fd, jobs_fd; /* the journals of the core and of the supervisor */
	bool has_served, has_crashed, reload_failed, restart_failed;
	uint64_t supervisor_restarts, core_restarts;
};

/* With its text, all that it takes to make a policy again without reading or looking up anything.
 */
struct saved_policy {
	const char *source;
	struct slice found_ids;  /* for each name of a user or a group in it, in order */
	struct slice tenant_ids; /* see struct tenant */
	uint64_t generation, last_tenant_id, server_uid, starter_uid;
	bool is_private; /* whoever runs their own server has chosen its policy, and needs no key */
	const char *certificate, *private_key;
};

struct launcher_state {
	const char *profile;
	uint64_t pid, uid, gid;
	uint64_t memory, millicpus; /* that it takes from the host */
	uint64_t control_fd, far_control_fd, stream_fd;
	bool is_stopping;
};

/* An HTTP proxy that all egress goes through. */
struct egress_proxy {
	const char *host; /* empty for none */
	uint64_t port;
	const char *login; /* in base64; or empty */
	bool resolves;
};

struct egress_rules {
	struct strings texts;
	struct slice closed_ports; /* a bitmap of this host's, which no rule opens */
	struct egress_proxy upstream;
	const char *roots; /* the path of egress_ca, or empty */
	struct authority authority;
};

#define SECRETS_MAX 32 /* in a profile, or in a tenant */
#define SECRETS_IN_FORCE_MAX ((size_t)2 * SECRETS_MAX)
#define SECRET_HOSTS_MAX 32
#define SECRET_VALUE_MAX (8 * KIB)
#define SECRET_MARK "{}"

/* One of `credentials`. A text that does not apply is empty. */
struct secret {
	const char *name;
	struct strings hosts; /* each as destination_format() has it */
	const char *file, *variable;
	const char *header; /* a whole line, with SECRET_MARK for the value */
	const char *user;
	bool is_basic;
	const char *value; /* the variable's, on its way to a proxy; otherwise NULL */
};

#define AUDIT_NO_STOP "the server was killed, crashed or lost power"

enum audit_op {
	AUDIT_PLAIN,
	AUDIT_BEGINS, /* a sandbox, which the store also starts by naming if it has had no end */
	AUDIT_ENDS,
	AUDIT_CLOSES, /* the log lacks nothing */
	AUDIT_OP_COUNT
};

struct audit_entry {
	struct slice lines;
	uint64_t op;
	const char *tenant;
	bool has_more;    /* the lines go on in the next message */
	uint64_t dropped; /* earlier ones that the core could not send */
};

enum workspace_op {
	WORKSPACE_MAKE, /* its directory, with a record */
	WORKSPACE_DRAFT,
	WORKSPACE_COMMIT, /* the draft */
	WORKSPACE_TOUCH,
	WORKSPACE_REMOVE,
	WORKSPACE_OP_COUNT
};
