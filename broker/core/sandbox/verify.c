#include "broker/core/sandbox/verify.h"

#include <inttypes.h>

#include "common/base/capabilities.h"
#include "common/base/log.h"
#include "common/wire/image_store.h"
#include "common/wire/schema.h"
#include "common/wire/scratch.h"

static bool is_on_engine(const struct sandbox *sandbox)
{
	return sandbox->config.backend == BACKEND_DOCKER ||
	       sandbox->config.backend == BACKEND_PODMAN;
}

static bool has_planned_user(const struct sandbox *sandbox, const struct attestation *found)
{
	bool is_root_inside = !found->uid && !found->gid;

	if (sandbox->config.profile->root == ROOT_WRITABLE)
		return is_root_inside && found->host_uid > ID_BLOCKS_START;
	/* A rootless Docker has no other name for its own user. */
	if (is_on_engine(sandbox) && is_root_inside && found->host_uid &&
	    found->host_uid == sandbox->uid)
		return true;
	return found->uid == sandbox->uid && found->gid == sandbox->gid;
}

static int refuse_unusable(const struct sandbox *sandbox, const struct attestation *found,
			   struct error *err)
{
	const char *path = found->unusable_path;
	const struct mounts *mounts = &sandbox->config.profile->mounts;

	for (size_t i = 0; i < mounts->count; i++) {
		const struct mount *mount = &mounts->items[i];
		const char *mark = strstr(mount->path, USER_MARK);
		const char *use = mount->writable ? "write" : "read";

		if (strncmp(mount->path, path, mark ? (size_t)(mark - mount->path) : PATH_MAX) != 0)
			continue;
		if (is_on_engine(sandbox) && found->host_uid && found->uid)
			return error_set(err, ERR_UNAVAILABLE,
					 "mount %s: the engine maps the jobs' user to %" PRIu64
					 ", who cannot %s it; give that uid access, or under a "
					 "rootless engine make `user` the engine's own",
					 path, found->host_uid, use);
		return error_set(err, ERR_UNAVAILABLE,
				 "mount %s: jobs run as user %" PRIu64 ", who cannot %s it; "
				 "run them as its owner with --user UID (%s), or "
				 "`user` in a policy",
				 path, found->host_uid ?: sandbox->uid, use,
				 sandbox->config.backend == BACKEND_VM ||
						 runtime_is_gvisor(config_runtime(&sandbox->config))
					 ? "here, not root"
					 : "0 for root");
	}
	return error_set(err, ERR_UNAVAILABLE,
			 "the sandbox's %.200s is not writable and executable", path);
}

static int verify_attached(const struct sandbox *sandbox, const struct attestation *found,
			   struct error *err)
{
	if (streq(found->fingerprint, LASTING_FINGERPRINT) &&
	    (found->seccomp || sandbox->config.profile->seccomp == SECCOMP_NONE))
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "the runner is of another build, or has no seccomp filter");
}

static uint64_t oversized(const struct limits *wanted, const struct attestation *found)
{
	return (found->limits.disk > scratch_size(wanted, SPACE_DISK) ? SPACE_DISK : 0) |
	       (found->limits.tmp > scratch_size(wanted, SPACE_TMP) ? SPACE_TMP : 0);
}

static bool lacks_disk_limit(const struct limits *wanted, const struct attestation *found)
{
	uint64_t bytes = (wanted->on_disk & SPACE_DISK ? wanted->disk + DISK_GROUP_BYTES : 0) +
			 (wanted->on_disk & SPACE_TMP ? wanted->tmp + DISK_GROUP_BYTES : 0);

	return (oversized(wanted, found) & wanted->on_disk) ||
	       found->disk_inodes > scratch_inodes(bytes);
}

static bool is_pod(const struct sandbox *sandbox)
{
	return sandbox->config.backend == BACKEND_KUBERNETES;
}

/* On an engine, each directory is a tmpfs of its whole space's size; see runner/confine/space.h. */
static uint64_t most_scratch_bytes(const struct sandbox *sandbox)
{
	const struct limits *limits = &sandbox->config.limits;
	uint64_t total = scratch_total_bytes(limits);

	if (backend_uses_namespaces(sandbox->config.backend) || is_pod(sandbox) ||
	    limits->on_disk & SPACE_TMP)
		return total;
	return total + (limits->is_shared ? 3 * scratch_size(limits, SPACE_DISK) : 2 * limits->tmp);
}

/* The socket filter holds only TCP over IPv4. */
static bool may_reach_network(const struct sandbox *sandbox, const struct attestation *found)
{
	return is_pod(sandbox) && found->probe_result != PROBE_SILENT &&
	       (!found->has_socket_filter || sandbox->config.profile->loopback == LOOPBACK_ANY);
}

int verify_isolation(const struct sandbox *sandbox, const struct attestation *found,
		     struct error *err)
{
	if (backend_is_attached(sandbox->config.backend))
		return verify_attached(sandbox, found, err);

	const struct limits *wanted = &sandbox->config.limits;
	uint64_t scratch = most_scratch_bytes(sandbox);
	bool is_writable = sandbox->config.profile->root == ROOT_WRITABLE;
	uint64_t allowed = is_writable ? JOBS_CAPABILITIES | RUNNERS_OWN_CAPABILITIES : 0;
	const struct {
		bool holds;
		const char *shortfall, *detail;
	} checks[] = {
		{ streq(found->fingerprint, LASTING_FINGERPRINT), "its runner is of another build",
		  "" },
		{ found->pid == 1, "its runner is not PID 1", "" },
		{ has_planned_user(sandbox, found), "it has the wrong user", "" },
		{ !(found->capabilities & ~allowed), "it has capabilities", "" },
		{ found->no_new_privs, "it can gain privileges", "" },
		{ found->seccomp, "it has no seccomp filter", "" },
		{ found->root_read_only != is_writable, "its root is ",
		  is_writable ? "read-only" : "writable" },
		/* A VM's own network leads nowhere. A pod's is verified with its limits. */
		{ !*found->interface || is_pod(sandbox) ||
			  (sandbox->config.backend == BACKEND_VM &&
			   sandbox->config.profile->vm.has_docker),
		  "it has the network interface ", found->interface },
		{ !found->has_overlay,
		  "its writes would not reach the host; see runsc's --overlay2", "" },
		{ !streq(found->writable_stray, CGROUP_ROOT), "it can write " CGROUP_ROOT,
		  "; crun allows that on cgroup v1, so there use runc" },
		{ !*found->writable_stray, "it can write ", found->writable_stray },
		{ found->limits.open_files <= wanted->open_files, "it may open too many files",
		  "" },
		{ !(oversized(wanted, found) & ~wanted->on_disk) &&
			  found->limits.shm <= wanted->shm && found->scratch_bytes <= scratch,
		  "its scratch space is over the limit", "" },
		/* A pod and gVisor have no such limit. Files count as memory, which has one. */
		{ found->scratch_inodes <= scratch_inodes(scratch) || is_pod(sandbox) ||
			  runtime_is_gvisor(config_runtime(&sandbox->config)),
		  "its scratch space may hold too many files", "" },
	};

	for (size_t i = 0; i < COUNT(checks); i++)
		if (!checks[i].holds)
			return error_set(err, ERR_UNAVAILABLE,
					 "the sandbox failed attestation: %s%.200s",
					 checks[i].shortfall, checks[i].detail);
	return *found->unusable_path ? refuse_unusable(sandbox, found, err) : 0;
}

uint64_t verify_limits(const struct sandbox *sandbox, const struct attestation *found)
{
	const struct limits *wanted = &sandbox->config.limits;
	const struct cgroup_limits limits = { found->limits.memory, found->swap,
					      found->limits.millicpus, found->limits.pids };
	uint64_t unenforced = unenforced_in_cgroup(wanted, limits);

	if (backend_is_attached(sandbox->config.backend))
		return 0;
	/* Its launcher has looked for the rest. */
	if (runtime_is_gvisor(config_runtime(&sandbox->config)))
		unenforced &= 1 << LIMIT_PIDS;
	return unenforced | (uint64_t)lacks_disk_limit(wanted, found) << LIMIT_DISK |
	       (uint64_t)may_reach_network(sandbox, found) << LIMIT_NETWORK;
}

static void name_unenforced(const struct sandbox *sandbox, const struct attestation *found,
			    uint64_t unenforced, struct error *err)
{
	static const char *const outcomes[PROBE_COUNT] = {
		[PROBE_UNTRIED] = "it had no canary pod to call",
		[PROBE_REACHED] = "it reached the canary pod, so the namespace needs a deny-all "
				  "NetworkPolicy and a network plugin that enforces it",
		[PROBE_REFUSED] = "its call to the canary pod was refused, which a dead canary pod "
				  "could also cause; only a dropped call is proof",
		[PROBE_SILENT] = "",
	};
	const char *why = sandbox->limit_hint;

	if (backend_uses_namespaces(sandbox->config.backend) && *core.server.cgroup_problem)
		why = core.server.cgroup_problem;
	if (unenforced == 1 << LIMIT_DISK && !is_pod(sandbox))
		why = "only a server under root can limit space on disk";
	error_set(err, ERR_UNAVAILABLE, "this %s cannot limit",
		  is_pod(sandbox) ? "cluster" : "host");
	for (size_t limit = 0, named = 0; limit < LIMIT_COUNT; limit++)
		if (unenforced >> limit & 1)
			error_append(err, "%s %s", named++ ? "," : "", limit_names[limit]);
	if (why && *why)
		error_append(err, " (%s)", why);
	if (unenforced >> LIMIT_DISK & 1 && is_pod(sandbox))
		error_append(err, " (`disk` is %s, and the workspace's file system has about %s)",
			     QUANTITY(UNIT_BYTES, sandbox->config.limits.disk),
			     QUANTITY(UNIT_BYTES, found->limits.disk / MIB * MIB));
	if (unenforced >> LIMIT_NETWORK & 1 && sandbox->config.profile->loopback == LOOPBACK_ANY)
		error_append(err, " (for `loopback: any`, the pod must be proved cut off, but %s)",
			     outcomes[found->probe_result]);
	else if (unenforced >> LIMIT_NETWORK & 1)
		error_append(err, " (its node cannot tie sockets to the loopback; `loopback: any` "
				  "in a policy relies on the cluster instead, and proves it)");
}

int verify_attestation(struct sandbox *sandbox, const struct attestation *found, struct error *err)
{
	static uint64_t warned_of;
	uint64_t unenforced = verify_limits(sandbox, found) | sandbox->unenforced;
	uint64_t refused = unenforced & ~sandbox->config.waived;

	if (verify_isolation(sandbox, found, err) < 0)
		return -1;
	if (refused) {
		name_unenforced(sandbox, found, refused, err);
		return error_append(err, "; nothing was run. %s",
				    refused == 1 << LIMIT_NETWORK && found->has_socket_filter
					    ? "`loopback: tcp` needs no proof"
					    : "To run without the limit, do not ask for it, and in "
					      "a policy list it in allow_unenforced");
	}
	if (unenforced & ~warned_of) {
		warned_of |= unenforced;
		name_unenforced(sandbox, found, unenforced, err);
		if (unenforced >> LIMIT_MEMORY & 1)
			error_append(
				err,
				"; Cordon measures memory instead, which a job can briefly outrun");
		log_line("warning: %s", err->message);
	}
	sandbox->unenforced = unenforced;
	return 0;
}
