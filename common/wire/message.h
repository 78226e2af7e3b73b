/*
 * Every message that Cordon's processes exchange. schema.c has their fields and bounds, and each
 * receiver has its own table of which ones it takes, and when.
 *
 * A request opens a call, and every later message about it carries the same id. The requester picks
 * an id that is not in use, and may reuse it once an answer has ended the call. A
 * message that crosses such an ending on the wire finds no call, and is ignored.
 *
 * In a decoded message no text is NULL. In one to be sent, NULL stands for "". A zero or an empty
 * text in a request means "as the profile says".
 */
#pragma once

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/wire/backend.h"
#include "common/wire/pod.h"
#include "common/wire/server.h"
#include "common/wire/tools.h"

#define FRAME_MAX (MIB + 64 * KIB)
#define DATA_MAX (64 * KIB)
#define KEY_MAX 256
#define MOUNTS_MAX 32
#define PRELOADS_MAX 32
#define NODE_LABELS_MAX 32
#define OBJECT_NAME_MAX 253 /* in a cluster */
#define TENANTS_MAX 1024
#define ACCOUNTS_MAX 16384 /* tenants, with each user of a per_user one counted apart */
#define TENANT_NAME_MAX (2 * NAME_MAX_LENGTH + 1) /* TENANT/USER */
#define ORIGINS_MAX 1024
#define EGRESS_RULES_MAX 1024
#define LISTENERS_MAX 16
#define POLICY_BYTES_MAX MIB
#define JOB_SUMMARY_MAX 256
#define FORKS_MAX 1024 /* in one request */
#define PEM_MAX (64 * KIB)
#define ATTRIBUTE_ITEMS_MAX 256         /* in each list of a struct attributes */
#define ATTRIBUTES_BYTES_MAX (96 * KIB) /* in all of them */
#define LANGUAGES_MAX 64
#define PORT_BITMAP_SIZE ((UINT16_MAX + 1) / 8)
#define LLAMA_UI_PORT 8080 /* where llama-server has its web UI, unless told otherwise */

/* Calls open at once: from the supervisor, and to each runner. */
#define BROKER_CALLS_MAX 4096
#define RUNNER_CALLS_MAX 64

/* The keys and users that can have started jobs in one sandbox. */
#define STARTERS_MAX 1024

/* A tunnel's id on a runner's channel says who opened it. */
#define TUNNELS_MAX 1024
#define FIRST_OUTWARD_ID 1024
#define FIRST_INWARD_ID (FIRST_OUTWARD_ID + TUNNELS_MAX)
#define HOST_NAME_LENGTH_MAX 253
#define ADDRESSES_MAX 16   /* that a lookup gives */
#define PORT_RANGES_MAX 32 /* that a runner is told of, for a name */

/* Jobs and a full queue together leave connections free, so that anyone can be told no. */
#define CONNECTIONS_MAX 2048
#define HOST_JOBS_MAX 1280
#define QUEUED_MAX 512

/* The core pings each runner. Either gives up on the other after a long silence. */
#define PING_INTERVAL_MS (5 * SECOND_MS)
#define SILENCE_MAX_MS (30 * SECOND_MS)

/* Places that every sandbox has. */
#define SANDBOX_WORKSPACE "/workspace"
#define SANDBOX_TMP "/tmp"
#define SANDBOX_VAR_TMP "/var/tmp"
#define SANDBOX_SHM "/dev/shm"
#define SANDBOX_HOME "/home/cordon" /* not the user's name, which some images have a home for */
#define ROOTS_HOME "/root"          /* in its place, under a writable root */
#define SANDBOX_RUNNER "/.cordon/runner"
#define SANDBOX_HANDOFF "/.cordon/handoff"
/* The runner's argument in a local sandbox, where its one child is still building the root. */
#define RUNNER_AWAITS_ROOT "--await-root"
/* Until then each of its variables starts with this, so that libc acts on none of an image's. */
#define AWAITING_VARIABLE "_"
#define SANDBOX_USER "sandbox"

/* In a VM that has a Docker daemon, which must know the proxy's port before the runner starts. */
#define SANDBOX_DOCKER_SOCKET "/var/run/docker.sock"
#define SANDBOX_DOCKER_CONFIG SANDBOX_HOME "/.docker"
#define SANDBOX_DOCKER_DISK SANDBOX_DOCKER_CONFIG "/.disk" /* only to measure it by */
#define SANDBOX_DOCKER_PROXY_PORT 3128
/* How a guest runner's file is named, and what it says on standard output once it runs. */
#define ATTACHED_PREFIX ".cordon-runner-"
#define ATTACHED_GREETING "cordon-runner is here\n"

enum msg_type {
	/* EXEC and FILE, as the core passes them to a runner: checked, complete and keyless. */
	MSG_RUN_JOB, /* ADOPTED first, if it is in the background */
	MSG_RUN_FILE,

	/* Within a job or a file transfer. */
	MSG_DATA,
	MSG_CREDIT,
	MSG_END_INPUT,
	MSG_SIGNAL,
	MSG_RESIZE,
	MSG_CANCEL,
	MSG_DRAINING, /* the job is over, and its result waits behind output that lacks credit */

	/* For a background job, whose runner holds each message until the supervisor has saved it.
	 */
	MSG_ADOPT,   /* a new reader; ADOPTED, then the output from an offset, with fresh windows */
	MSG_ADOPTED, /* or else the runner has no such call */
	MSG_RELEASE, /* its result is saved; with no job, all that were not adopted are given up */

	/* Between the core and a runner, with DATA, CREDIT and END_INPUT; see tunnel.h. */
	MSG_CONNECT,
	MSG_CONNECTED,
	MSG_CLOSE,

	/* Between the core and a runner, outside any call. */
	MSG_SETUP,
	MSG_RESET, /* answered by ATTEST, as SETUP is; or by ERROR, if it may not be clean */
	MSG_ATTEST,
	MSG_ASK_NAME, /* answered by ALLOWED; with a port, it only tells of one that was refused */
	MSG_ALLOWED,
	MSG_REVOKE, /* ends every process of one starter's jobs so far */
	MSG_PING,
	MSG_PONG, /* a runner's has what its sandbox uses */

	/* Answers. A launcher's last message is DONE, if it left nothing behind. */
	MSG_PROGRESS,
	MSG_DONE,
	MSG_RESULT,
	MSG_ERROR,
	MSG_LAUNCHED,
	MSG_OUTDATED, /* from a launcher: its image's name now stands for another ID */

	/* What the monitor starts with. It passes them on to each new core. */
	MSG_SERVER,
	MSG_LISTENER,
	MSG_LAUNCHER,
	MSG_PUBLISHED,
	MSG_POLICY,
	MSG_POLICY_TEXT,

	/* What a core or a supervisor leaves for the next; see journal.h. */
	MSG_SAVED_SANDBOX,
	MSG_SAVED_ATTRIBUTES,
	MSG_SAVED_CALL,
	MSG_SAVED_STARTER,
	MSG_SAVED_JOB,

	/* Those above pass from one build to the next in `cordon restart`. The rest never do. */
	MSG_LASTING_COUNT,

	/* Requests from the supervisor. Each carries the caller's key. */
	MSG_AUTH = MSG_LASTING_COUNT, /* answered by TENANT */
	MSG_CREATE,                   /* PROGRESS..., SANDBOX, DONE */
	MSG_LIST,                     /* SANDBOX..., DONE */
	MSG_REMOVE,                   /* or only stop; DONE */
	MSG_EXEC,                     /* perhaps NOTICE; STARTED if streamed, DATA..., RESULT */
	MSG_FILE,                     /* STARTED, DATA..., RESULT */
	MSG_TOOLS,                    /* which tools may be called, and where; answered by OFFER */
	MSG_OPEN,   /* makes that sandbox if need be; DONE once it is worth trying EXEC again */
	MSG_WAKE,   /* starts a stopped sandbox; DONE once it is worth asking AUTH again */
	MSG_RENEW,  /* SANDBOX, DONE */
	MSG_MINT,   /* answered by TOKEN */
	MSG_STATUS, /* COUNTER..., DONE */
	MSG_SWEEP,  /* PROGRESS for each thing removed, DONE */
	MSG_PORTS,  /* PORT..., DONE */
	MSG_FORK,   /* SANDBOX..., DONE */
	MSG_TAKE_SNAPSHOT,   /* SNAPSHOT, DONE */
	MSG_LIST_SNAPSHOTS,  /* SNAPSHOT..., DONE */
	MSG_DELETE_SNAPSHOT, /* DONE */
	MSG_REREAD,  /* the policy; DONE once it is in force. The core asks the monitor to begin. */
	MSG_RESTART, /* DONE, and the channel then closes; the core asks the monitor the same */

	/* From the supervisor, for anyone. DONE if work can be done. */
	MSG_HEALTH,

	/* The core's answers, and its settings: first of all, and whenever one changes. */
	MSG_TENANT,
	MSG_OFFER,
	MSG_TOKEN,
	MSG_COUNTER,
	MSG_NOTICE, /* this sandbox stands in for one that ended */
	MSG_SANDBOX,
	MSG_SNAPSHOT,
	MSG_PORT,
	MSG_STARTED,
	MSG_CONFIGURE,

	/* From the core to the monitor, whose requests.c says what each does. */
	MSG_START,
	MSG_START_SWEEPER,
	MSG_START_COPIER,
	MSG_STOP,
	MSG_LEND_CPU,
	MSG_PUBLISH,
	MSG_WITHDRAW,
	MSG_LOOK_UP_USER,
	MSG_START_PROXY,
	MSG_KILL_SUPERVISOR,
	MSG_READY,

	/* From the monitor: to the core, to a launcher and to a proxy. */
	MSG_PERSON,
	MSG_SUPERVISOR, /* a new one's channel */
	MSG_RELOAD,     /* with a new policy, or with why there is none */
	MSG_SHUT_DOWN,
	MSG_LAUNCH,
	MSG_RULES,
	MSG_SECRET, /* each follows the rules */

	/* From the core to the store, which answers each with STORED. */
	MSG_AUDIT,
	MSG_WORKSPACE,       /* the store also starts with one for each that it has */
	MSG_SNAPSHOT_RECORD, /* likewise, and before those */
	MSG_OWNERS,          /* likewise, in pieces */
	MSG_NAME,
	MSG_STORED,

	/* From the core to a proxy. */
	MSG_RESOLVE, /* answered by RESOLVED */
	MSG_RESOLVED,
	MSG_DIAL, /* to what was resolved under this id; RESOLVED, with the socket and its address
		   */

	MSG_COUNT
};

static inline bool msg_ends_call(enum msg_type type)
{
	return type == MSG_TENANT || type == MSG_OFFER || type == MSG_TOKEN || type == MSG_DONE ||
	       type == MSG_RESULT || type == MSG_ERROR;
}

enum stream {
	STREAM_STDIN,
	STREAM_STDOUT,
	STREAM_STDERR,
	STREAM_COUNT
};
enum keep {
	KEEP_HEAD,
	KEEP_TAIL,
	KEEP_BOTH,
	KEEP_COUNT
};
enum file_op {
	FILE_READ,
	FILE_WRITE,
	FILE_PACK,
	FILE_UNPACK,
	FILE_COPY, /* unpacks, but replaces nothing with a file of another type */
	FILE_LIST, /* see entries.h, for the next too */
	FILE_STAT,
	FILE_DELETE,
	FILE_MOVE,
	FILE_MKDIR,
	/* The core's own, for snapshots. The first two pause every other process meanwhile. */
	FILE_PAUSE, /* gives a byte once they are paused, and ends with its input */
	FILE_SAVE,
	FILE_RESTORE,
	FILE_OP_COUNT
};

enum port_op {
	PORTS_LIST,
	PORTS_PUBLISH,
	PORTS_WITHDRAW,
	PORT_OP_COUNT
};

enum job_status {
	JOB_EXITED,
	JOB_SIGNALED,
	JOB_TIMED_OUT,
	JOB_OUT_OF_MEMORY,
	JOB_CANCELLED,
	JOB_START_FAILED,
	JOB_SANDBOX_LOST,
	JOB_STATUS_COUNT
};

/* Why a call was cancelled. A supervisor may give only those up to CANCEL_ERROR. */
enum cancel_cause {
	CANCEL_DISCONNECT,
	CANCEL_KILL,
	CANCEL_ERROR, /* the supervisor has answered its caller with one */
	CANCEL_REVOCATION,
	CANCEL_MAX_STREAM,
	CANCEL_SUPERVISOR_EXIT,
	CANCEL_RESTART,
	CANCEL_CAUSE_COUNT
};

/* The limits that a job's processes can run into. */
enum limit_met {
	MET_MEMORY,
	MET_PIDS,
	MET_DISK,
	MET_TMP,
	MET_SHM,
	MET_COUNT
};

/* Limits that a host may be unable to apply. */
enum limit {
	LIMIT_MEMORY,
	LIMIT_SWAP,
	LIMIT_CPUS,
	LIMIT_PIDS,
	LIMIT_DISK,
	LIMIT_NETWORK,
	LIMIT_COUNT
};
extern const char *const limit_names[LIMIT_COUNT + 1];

/* As the API, the audit log and the metrics name them. */
extern const char *const job_status_names[JOB_STATUS_COUNT];
extern const char *const error_code_names[ERR_COUNT];

/* A histogram is a counter for each of these bounds, one for all that is beyond, and the sum. */
#define HISTOGRAM_BOUNDS_MS 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10000, 60000, 600000
#define HISTOGRAM_BEYOND (sizeof((int[]){ HISTOGRAM_BOUNDS_MS }) / sizeof(int))
#define HISTOGRAM_SUM (HISTOGRAM_BEYOND + 1)

/* What the core counts, for each tenant and for the host. */
enum counter {
	/* These have a limit. A sandbox holds some of the first three. */
	COUNTER_SANDBOXES,
	COUNTER_MEMORY,
	COUNTER_MILLICPUS,
	COUNTER_JOBS,
	COUNTER_RATE,
	COUNTER_AUDIT_BYTES,
	COUNTER_SNAPSHOTS,
	COUNTER_SNAPSHOT_BYTES,
	COUNTER_QUEUED,
	/* Totals since the server started. */
	COUNTER_REQUESTS,
	COUNTER_CREATED,
	COUNTER_CPU_MS,
	COUNTER_EGRESS_REFUSED,
	COUNTER_MEMORY_USED, /* these two are not totals, but the runners' last word */
	COUNTER_DISK_USED,
	COUNTER_CONNECTIONS, /* not a total: the tunnels that are open */
	COUNTER_ENDED,       /* jobs; add an enum job_status */
	COUNTER_REFUSED = COUNTER_ENDED + JOB_STATUS_COUNT, /* add an enum error_code */
	/* The host's alone. */
	COUNTER_RESTARTS = COUNTER_REFUSED + ERR_COUNT,
	COUNTER_CORE_RESTARTS,
	COUNTER_RELOAD_FAILED,  /* 1 if the last one did */
	COUNTER_RESTART_FAILED, /* likewise */
	COUNTER_AUDIT_FAILING,  /* likewise */
	COUNTER_SWEEP_FAILING,  /* likewise */
	COUNTER_SWEPT,
	COUNTER_ENDING,       /* sandboxes that are being removed */
	COUNTER_POOL_READY,   /* in pools */
	COUNTER_POOL_FAILING, /* pools that are waiting to try again */
	COUNTER_POOL_HITS,
	COUNTER_REUSE_READY, /* reset, and kept for their tenants */
	COUNTER_REUSES,
	COUNTER_STATE_ROOM, /* on the audit log's disk */
	COUNTER_START_MS,   /* a histogram, as is the next */
	COUNTER_JOB_MS = COUNTER_START_MS + HISTOGRAM_SUM + 1,
	COUNTER_COUNT = COUNTER_JOB_MS + HISTOGRAM_SUM + 1
};

#define HELD_COUNTERS (COUNTER_MILLICPUS + 1)
#define LIMITED_COUNTERS (COUNTER_QUEUED + 1)

static inline bool file_op_takes_input(uint64_t op)
{
	return op == FILE_WRITE || op == FILE_UNPACK || op == FILE_COPY || op == FILE_PAUSE ||
	       op == FILE_RESTORE;
}

static inline bool file_op_pauses(uint64_t op)
{
	return op == FILE_PAUSE || op == FILE_SAVE;
}

/* The two limits on scratch space, each of which is a file system. */
enum space {
	SPACE_DISK = 1,
	SPACE_TMP = 2
};

struct limits {
	uint64_t memory, millicpus, pids, open_files;
	uint64_t disk, tmp, shm;
	uint64_t is_shared; /* nobody set the first two, so SPACE_DISK has their sum, for all */
	uint64_t on_disk;   /* the spaces that are not in memory */
};

/* What a request gives its sandbox that neither the monitor nor a launcher is told of. */
struct attributes {
	struct strings env, labels; /* NAME=VALUE */
	struct strings egress;      /* rules that hold beside the profile's */
	bool has_egress;            /* though there may be none, which is no network */
	bool inherits_egress;       /* from when the profile may have allowed more; never travels */
};

/* For each list that was not given. */
static inline void attributes_inherit(struct attributes *asked, const struct attributes *earlier)
{
	asked->env = asked->env.count ? asked->env : earlier->env;
	asked->labels = asked->labels.count ? asked->labels : earlier->labels;
	if ((asked->inherits_egress = !asked->has_egress)) {
		asked->egress = earlier->egress;
		asked->has_egress = earlier->has_egress;
	}
}

static inline bool attributes_are_empty(const struct attributes *attributes)
{
	return !attributes->env.count && !attributes->labels.count && !attributes->has_egress;
}

struct sandbox_request {
	const char *profile, *image, *name;
	const char *language; /* for run_code, in place of the image */
	struct limits limits; /* only memory, millicpus, pids and disk travel */
	uint64_t ttl_ms;
	bool one_shot; /* ends with its first job, or with the supervisor */
	bool may_wait; /* for a reset that is under way; DONE alone then means "ask again" */
	struct attributes attributes;
	bool is_removed_at_expiry; /* with its kept workspace, which would otherwise stay */
	const char *template;      /* if it names a profile or a snapshot, that replaces `image` */
	const char *snapshot;      /* its id or name; may be NULL */
	uint64_t count;            /* for FORK */
};

struct footprint {
	uint64_t memory, disk;
	uint64_t millicpus; /* since the one before */
	uint64_t unix_ms;   /* set by the core; 0 until there is one */
};

struct sandbox_info {
	const char *id, *name, *tenant, *profile, *image;
	bool queued, ready, stopped;
	bool kept, resumed; /* its workspace outlasts it; and was there before it */
	uint64_t created_unix_ms, expires_unix_ms;
	uint64_t used_unix_ms;        /* only of a stopped one */
	struct limits limits;         /* all 0 where the backend has none */
	uint64_t unenforced;          /* a bit for each enum limit */
	struct attributes attributes; /* its env never travels */
	struct footprint footprint;
};

struct auth {
	bool is_free;     /* it concerns a running job, so max_rate does not count it */
	bool wants_offer; /* TENANT is to have what TOOLS would get, unless that fails */
	bool enters;      /* the request needs its sandbox to be running */
	bool is_for_metrics, is_for_reload; /* each is open to some who may do nothing else */
};

struct offer {
	const char *sandbox, *profile;
	uint64_t tools;
	struct strings languages;
	uint64_t max_timeout_ms, max_output;
	bool is_attached;
	bool has_network; /* a job there may reach beyond its sandbox */
	/* Empty but for the Docker tools, which report on them. */
	const char *teardown, *forwarded, *host_boot_id;
};

struct terminal_size {
	uint64_t rows, columns;
};

enum watch {
	WATCH_NONE,
	WATCH_FOLDER,
	WATCH_TREE
};

struct job_request {
	uint64_t tool; /* with TOOL_RUN_CODE, argv is a language until the core puts in its
			  command */
	struct strings argv, env;
	const char *cwd;
	const char *user;      /* of the image's, under a writable root */
	bool user_is_optional; /* where there is no such account, the sandbox's own will do */
	uint64_t watch;        /* if set, the job reports changes in its cwd; see entries.h */
	uint64_t timeout_ms, max_output;
	uint64_t keep;
	bool streamed, has_input, merges_stderr;
	bool is_background;
	bool is_last;                  /* set by the core: its sandbox ends with it, or is reset */
	struct terminal_size terminal; /* no rows, no terminal */
	uint64_t starter;              /* set by the core: a number for whoever asked */
	uint64_t port; /* if set, the job is a connection to this port of the sandbox's own */
	struct strings sandbox_env; /* set by the core, as are the next two */
	struct strings secret_names;
	const char *authority; /* its certificate, if there are any */
};

struct file_request {
	uint64_t op;
	const char *path;
	const char *to;    /* for FILE_MOVE */
	uint64_t depth;    /* for FILE_LIST */
	const char *owner; /* of what it makes, and of "~"; as a job's user */
	bool owner_is_optional;
	struct strings metadata;        /* NAME=VALUE, for FILE_WRITE */
	uint64_t max_bytes, timeout_ms; /* set by the core */
};

struct job_result {
	uint64_t status, exit_code, signal;
	uint64_t written[2];   /* to stdout and stderr, kept or not */
	uint64_t head_size[2]; /* where the kept bytes have their gap, if they have one */
	bool truncated, output_left_open;
	uint64_t limits_met; /* a bit for each enum limit_met */
	uint64_t wall_ms, cpu_ms, max_rss_bytes;
	const char *message;
};

struct configuration {
	struct strings origins;
	struct slice sandbox_ports; /* bit N % 8 of byte N / 8: a profile may publish on port N */
	const char *api_prefix, *preview_domain;
	bool has_tools_route, is_draining;
	const char *certificate, *private_key; /* PEM; empty without TLS */
};

enum seccomp {
	SECCOMP_DEFAULT,
	SECCOMP_DEBUG,
	SECCOMP_NONE /* only a guest runner takes this */
};

struct setup {
	const char *fingerprint;
	struct strings env;
	const char *cwd; /* empty to stay where it was started */
	uint64_t seccomp;
	struct strings writable_mounts, read_only_mounts;
	const char *home; /* empty unless the profile sets it */
	struct limits limits;
	bool may_be_reset;
	bool has_proxy;
	bool is_in_vm, is_in_gvisor, has_docker;
	bool has_time;           /* nobody is waiting for it */
	bool has_user_namespace; /* with one uid */
	bool has_writable_root;
	bool has_snapshot, has_layers; /* its files come from one; by overlays, that is */
	/* No manifest can ask for these, so in a pod the runner sees to them. */
	bool is_in_pod, has_any_socket, may_have_network;
};

/* What a runner found around itself. UNLIMITED stands for a limit that it could not see. */
struct attestation {
	const char *fingerprint;
	uint64_t pid, uid, gid;
	uint64_t host_uid;     /* of the first of its ids, if those are one block; or 0 */
	uint64_t capabilities; /* a bit for each that it holds or could gain */
	bool no_new_privs, seccomp, root_read_only;
	bool has_overlay;       /* of gVisor's, over a mount that is to be written */
	bool has_socket_filter; /* in a pod: its jobs' sockets cannot leave the loopback */
	uint64_t probe_result;  /* in a pod: of the canary pod */
	struct limits limits;
	uint64_t swap;
	uint64_t scratch_bytes, scratch_inodes; /* over every writable tmpfs */
	uint64_t disk_inodes;                   /* over the scratch space on disk */
	/* Each of these names the first offender, or is empty. */
	const char *interface;      /* up, and not the loopback */
	const char *unusable_path;  /* should be writable, or readable, and is not */
	const char *writable_stray; /* a writable mount that nobody asked for */
};

/* A sandbox as policy has approved it: all that a backend is told. */
enum emulation {
	EMULATION_NEVER,
	EMULATION_FALLBACK,
	EMULATION_ALWAYS
};

struct vm_settings {
	const char *image; /* its directory */
	uint64_t emulation;
	uint64_t waived; /* a bit for each limit that QEMU may go without */
	bool has_docker;
	struct strings preload; /* images of the host's engine, normalized */
};

struct cluster {
	const char *kubectl, *kubeconfig, *context, *namespace;
};

struct pod_settings {
	struct cluster cluster;
	const char *runner_image, *pull_secret, *storage_class;
	struct strings node_selector; /* LABEL=VALUE */
	uint64_t reserved_millicpus, schedule_timeout_ms, start_timeout_ms;
	bool needs_canary;
};

/* What a copier is to do; see broker/launch/snapshot/copier.h. */
enum copy_op {
	COPY_TO_LAYER,
	COPY_TO_ARCHIVE,
	COPY_FROM_ARCHIVE,
	COPY_OP_COUNT
};

/* The copier's refusal at `max_bytes`, which the core puts in the tenant's terms. */
#define SNAPSHOT_IS_OVER_ROOM "the snapshot is over its room"

struct copy {
	uint64_t op;
	const char *snapshot_id;
	uint64_t max_bytes;
	bool flattens; /* the layer is to have no parent */
};

struct launch {
	uint64_t backend;
	const char *id, *server_id;
	const char *runner_path, *temporary_dir, *cgroup_parent;
	const char *socket, *image, *registry_auth;
	const char *runtime; /* empty for the engine's default */
	const char *target, *ssh_config;
	const char *state_dir;      /* which has the images */
	const char *workspaces_dir; /* empty if the server keeps no state */
	const char *workspace_id;   /* empty unless it is kept */
	const char *home;           /* empty unless the profile sets it */
	bool may_pull, has_writable_root;
	bool may_be_spare; /* it may wait in a pool, or be reset */
	bool has_user; /* whether the profile chose it; if not, someone else's container keeps its
			  own */
	uint64_t uid, gid;
	struct limits limits;
	struct strings mount_hosts, mount_paths;
	uint64_t writable_mounts; /* bit i is for mount i */
	struct strings layers;    /* the ids of snapshots, the uppermost first */
	struct vm_settings vm;
	struct pod_settings pod;
	struct copy copy;
};

/* What the core may ask the monitor to start. The monitor decides it again, by its own policy. */
struct start {
	const char *id, *workspace_id; /* the second is empty unless it is kept */
	const char *tenant;            /* empty for a pool's */
	const char *profile, *image;
	const char *runtime; /* someone else's container or account, if the client named one */
	struct limits asked;
	bool may_be_spare;
	uint64_t uid, gid;   /* 0 but for a pod whose kept files have an owner */
	uint64_t generation; /* of the policy that the core went by */
	bool has_snapshot;
	struct strings layers;
	struct copy copy;
};

/* What is stored about a kept workspace: whose it is, and what its sandbox was asked to be. */
struct record {
	uint64_t version;
	/* These three are the same in every version, so that a later one's name stays taken. */
	const char *tenant, *name;
	const char *user; /* empty but for a per_user tenant */
	const char *profile;
	const char *image; /* like a limit of 0, empty for the profile's */
	struct limits asked;
	uint64_t uid, gid; /* 0 but in a cluster, where nothing maps its files to another owner */
	uint64_t created_unix_ms;
	struct attributes attributes;
	const char *snapshot; /* the id of the one that its files need; empty or NULL for none */
};

enum snapshot_op {
	SNAPSHOT_DRAFT, /* writes the record into what a copier has made */
	SNAPSHOT_COMMIT,
	SNAPSHOT_DELETE,
	SNAPSHOT_ERASE,
	SNAPSHOT_OP_COUNT
};

/* Its record has no limits and no attributes, and its name may be empty. */
struct snapshot_info {
	uint64_t op;
	const char *id;
	struct record record;
	uint64_t size;
	bool is_layer, has_root, is_deleted;
	const char *sandbox; /* the id of the one that it was taken of */
};

struct saved_sandbox {
	const char *launcher_id, *name, *account, *image, *target, *notice, *snapshot;
	uint64_t tenant_id, backend;
	struct limits limits, asked;
	uint64_t lifetime_ms, max_lifetime_ms, idle_ms, ttl_ms, waived, unenforced;
	uint64_t created_ms, created_unix_ms, starter_count;
	bool is_one_shot, is_clients_runtime, keeps_workspace, is_resumed, has_udp, has_attributes;
	bool has_writable_root, is_removed_at_expiry;
};

struct saved_call {
	const char *job_id;
	uint64_t number, starter, started_ms, due_ms, max_input, max_output;
	bool is_job, is_background, has_ended;
	bool is_open; /* if not, only its number is left */
};

struct saved_job {
	const char *id, *sandbox_name, *command, *notice;
	uint64_t started_unix_ms, ended_ms; /* the second is 0 while it runs */
	uint64_t max_kept, output_start, output_end, read_to, inputs, pid;
	bool has_terminal, uses_shell, input_stays_open, is_cancelled;
	struct job_result result;
};

struct msg {
	enum msg_type type;
	bool has_stopped; /* a kept sandbox: in TENANT, so WAKE must come next; and in NOTICE */
	bool may_repeat;  /* in TENANT: the same question would get the same answer once more */
	uint64_t id;
	const char *key;     /* in the supervisor's requests, SIGNAL and CANCEL; and in TOKEN */
	const char *sandbox; /* in those that concern one: its id or name; in TENANT, a token's */
	const char *runtime; /* in TOOLS and OPEN: where the client wants its tools to run */
	uint64_t tenant;     /* an account's id: in TENANT; and in SANDBOX, unless it is stopped */
	uint64_t preview_port; /* in MINT and AUTH: the token is, or must be, for this port alone */
	uint64_t valid_ms;     /* in TENANT: what such a token has left */
	struct slice identity; /* a struct identity: who made, started or published it */
	struct person person;  /* whom {user} stands for */
	union {
		struct offer offer;
		struct sandbox_request create;
		struct sandbox_info info;
		struct job_request job;
		struct file_request file;
		struct job_result result;
		struct setup setup;
		struct attestation attest;
		struct launch launch;
		struct configuration configuration;
		struct terminal_size size;
		struct start start;
		struct server server;
		struct saved_policy policy;
		struct launcher_state launcher;
		struct saved_sandbox saved_sandbox;
		struct attributes attributes;
		struct snapshot_info snapshot;
		struct saved_call saved_call;
		struct saved_job saved_job;
		struct egress_rules rules;
		struct secret secret;
		struct audit_entry audit;
		struct {
			uint64_t op, used_unix_ms;
			struct record record;
		} workspace;
		struct {
			const char *failure; /* empty if there is none */
			uint64_t room;       /* on the log's disk */
			bool is_log_failing, was_named;
		} stored;
		struct {
			const char *job_id;
			uint64_t offset;
			uint64_t inputs; /* how many DATA, END_INPUT and SIGNAL the job should have
					    had */
			bool is_found;
			uint64_t pid; /* of a job that has just started */
		} adoption;
		struct {
			struct slice
				addresses; /* those that the rules allow, or one that they do not */
			uint64_t ours;     /* bit i: this host has address i */
			bool is_allowed;
		} resolved;
		struct {
			uint64_t fd;
			bool has_our_file;
		} listener;
		struct {
			const char *sandbox_id, *sandbox_name, *job_id;
			uint64_t max_kept; /* of its output, by whoever keeps that */
			uint64_t max_input;
			uint64_t pid; /* of a background job, in its sandbox */
		} started;
		struct {
			const char *host; /* empty for the sandbox's own loopback */
			uint64_t port;
			bool is_udp;
		} connect;
		struct {
			const char *host;
			struct slice ports; /* see egress_ports_of(); none if the name is refused */
		} allowed;
		struct {
			uint64_t op, port, host_port, fd;
			bool is_udp;
			const char *host; /* the address that it is bound to */
		} port;
		struct {
			const char *limit_hint; /* why a limit may be missing */
			const char *image_id;
			uint64_t unenforced; /* of QEMU or gVisor, which the runner cannot see */
		} launched;
		struct {
			const char *tenant; /* empty for the host */
			uint64_t which, value, limit;
		} counter;
		struct {
			uint64_t stream;
			struct slice bytes;
		} data;
		struct {
			uint64_t code;
			const char *message;
			uint64_t retry_after_s;
		} error;
		uint64_t credit, signal, ttl_ms, cancel_cause;
		struct {
			uint64_t number, restarts;
			const char *fault; /* how it broke the protocol, if it did */
		} supervisor;
		struct slice bytes; /* POLICY_TEXT, OWNERS and NAME */
		bool drains;        /* SHUT_DOWN */
		struct auth auth;
		struct footprint footprint;
		struct {
			const char *refusal; /* empty if there is none */
			bool has_more;       /* another has been asked for since it began */
		} reload;
		struct {
			bool only_stops; /* the workspace stays */
			bool only_if_stopped;
			bool is_prompt; /* DONE comes once nobody can see it, before it has gone */
		} removal;
		bool wants_all;   /* the LISTs and STATUS: every tenant's */
		const char *text; /* PROGRESS and NOTICE */
	};
};

const char *msg_name(enum msg_type type);

/* Borrows the error's message. */
struct msg msg_of_error(uint64_t id, const struct error *err);
struct error error_of_msg(const struct msg *msg);
