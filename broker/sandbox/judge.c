#include "broker/sandbox/judge.h"

#include <inttypes.h>

#include "broker/policy/scratch.h"

static int refuse_unusable(const struct plan *plan, const char *path, struct error *err)
{
	const struct mounts *mounts = &plan->grant.profile->mounts;

	for (size_t i = 0; i < mounts->count; i++) {
		const struct mount *mount = &mounts->items[i];
		const char *mark = strstr(mount->path, USER_MARK);

		if (strncmp(mount->path, path, mark ? (size_t)(mark - mount->path) : PATH_MAX) == 0)
			return error_set(err, ERR_UNAVAILABLE,
					 "mount %s: jobs run as user %" PRIu64
					 ", who cannot %s it; "
					 "run them as its owner with --user UID (0 for root), or "
					 "`user` in a policy",
					 path, plan->uid, mount->writable ? "write" : "read");
	}
	return error_set(err, ERR_UNAVAILABLE,
			 "the sandbox's %.200s is not writable and executable", path);
}

static int judge_guest(const struct plan *plan, const struct attestation *found, struct error *err)
{
	if (found->version == PROTOCOL_VERSION &&
	    (found->seccomp || plan->grant.profile->seccomp == SECCOMP_NONE))
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "the runner is of another release, or has no seccomp filter");
}

int judge_isolation(const struct plan *plan, const struct attestation *found, struct error *err)
{
	if (backend_is_attached(plan->grant.backend))
		return judge_guest(plan, found, err);

	const struct limits *wanted = &plan->grant.limits;
	uint64_t scratch = scratch_total_bytes(wanted);
	const struct {
		bool holds;
		const char *shortfall, *detail;
	} checks[] = {
		{ found->version == PROTOCOL_VERSION, "its runner is of another release", "" },
		{ found->pid == 1, "its runner is not PID 1", "" },
		{ found->uid == plan->uid && found->gid == plan->gid, "it has the wrong user", "" },
		{ found->capabilities == 0, "it has capabilities", "" },
		{ found->no_new_privs, "it can gain privileges", "" },
		{ found->seccomp, "it has no seccomp filter", "" },
		{ found->root_read_only, "its root is writable", "" },
		{ !*found->interface, "it has the network interface ", found->interface },
		{ !*found->writable_stray, "it can write ", found->writable_stray },
		{ found->limits.open_files <= wanted->open_files, "it may open too many files",
		  "" },
		{ found->limits.disk <= wanted->disk && found->limits.tmp <= wanted->tmp &&
			  found->limits.shm <= wanted->shm && found->scratch_bytes <= scratch,
		  "its scratch space is over the limit", "" },
		{ found->scratch_inodes <= scratch_inodes(scratch),
		  "its scratch space may hold too many files", "" },
	};

	for (size_t i = 0; i < COUNT(checks); i++)
		if (!checks[i].holds)
			return error_set(err, ERR_UNAVAILABLE,
					 "the sandbox failed attestation: %s%.200s",
					 checks[i].shortfall, checks[i].detail);
	return *found->unusable_path ? refuse_unusable(plan, found->unusable_path, err) : 0;
}

uint64_t judge_gaps(const struct plan *plan, const struct attestation *found)
{
	const struct limits *wanted = &plan->grant.limits;
	bool lacks_memory = found->limits.memory > wanted->memory;

	if (backend_is_attached(plan->grant.backend))
		return 0;
	/* With no limit on memory, swap is no further gap. */
	return (uint64_t)lacks_memory << GAP_MEMORY |
	       (uint64_t)(!lacks_memory && found->swap > 0) << GAP_SWAP |
	       (uint64_t)(found->limits.millicpus > wanted->millicpus) << GAP_CPUS |
	       (uint64_t)(found->limits.pids > wanted->pids) << GAP_PIDS;
}
