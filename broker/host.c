#include "broker/host.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <sodium.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "broker/broker.h"
#include "broker/delegation.h"
#include "broker/policy/paths.h"
#include "common/base/log.h"
#include "common/wire/state_dir.h"

#define ID_FILE "server-id"

static int check_id(const struct uid_range *range, const char *kind, const char *name, unsigned id,
		    struct error *err)
{
	if (id < range->first || id > range->last)
		return 0;
	return error_set(err, ERR_INVALID,
			 "uid_range: %s %s has the number %u, within %" PRIu64 "-%" PRIu64
			 "; set uid_range to a free range",
			 kind, name, id, range->first, range->last);
}

/* Short of memory or descriptors, glibc passes over the file and reports no error. */
static int check_listed(size_t count, const char *path, struct error *err)
{
	struct stat status;

	if (count || stat(path, &status) < 0 || status.st_size == 0)
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "uid_range: cannot read %s; is memory short, or `files` not in "
			 "nsswitch.conf?",
			 path);
}

int host_check_uid_range(const struct policy *policy, struct error *err)
{
	bool is_used = geteuid() == 0;
	size_t users = 0, groups = 0;
	int result = 0;

	for (size_t i = 0; i < policy->profile_count; i++) {
		const struct profile *profile = &policy->profiles[i];

		is_used |= backend_has_images(profile->backend) &&
			   profile->backend != BACKEND_KUBERNETES && !profile->user.is_set;
	}
	if (!is_used)
		return 0;
	for (const struct passwd *user; result == 0 && (user = getpwent()); users++)
		result = check_id(&policy->uid_range, "user", user->pw_name, user->pw_uid, err);
	for (const struct group *group; result == 0 && (group = getgrent()); groups++)
		result = check_id(&policy->uid_range, "group", group->gr_name, group->gr_gid, err);
	endpwent();
	endgrent();
	if (result < 0 || check_listed(users, "/etc/passwd", err) < 0)
		return -1;
	return check_listed(groups, "/etc/group", err);
}

void host_random_id(char *id)
{
	uint8_t bytes[ID_LENGTH / 2];

	randombytes_buf(bytes, sizeof(bytes));
	sodium_bin2hex(id, ID_LENGTH + 1, bytes, sizeof(bytes));
}

int host_state_dir(const struct policy *policy, char path[static PATH_MAX], struct error *err)
{
	char state[PATH_MAX];

	if (policy->state_dir || geteuid() == 0)
		return path_format(path, "%s", policy->state_dir ?: "/var/lib/cordon");
	if (path_of_state_home(state) == 0 && path_format(path, "%s/cordon", state) == 0)
		return 0;
	return error_set(err, ERR_INVALID, "state_dir: set it, since there is no HOME");
}

static int check_paths(const struct policy *policy, int fd, const char *source, struct error *err)
{
	char state[PATH_MAX];
	bool has_state = source && !broker.is_private && host_state_dir(policy, state, err) == 0;

	return paths_check(policy, fd, source, has_state ? state : NULL, err);
}

struct policy *host_load_policy(int fd, const char *source, struct error *err)
{
	struct policy *policy = policy_load(fd, source, err);

	if (!policy || check_paths(policy, fd, source, err) < 0) {
		policy_release(policy);
		return NULL;
	}
	if (*policy->missing_name.message)
		log_line("warning: %s:%s; the name is ignored", source,
			 policy->missing_name.message);
	return policy;
}

int host_go_stateless(struct error *err)
{
	const char *temporary = getenv("TMPDIR") ?: "";

	host_random_id(broker.server_id);
	if ((broker.claims_fd = memfd_create("claims", MFD_CLOEXEC)) < 0 ||
	    path_format(broker.temporary_dir, "%s", *temporary == '/' ? temporary : "/tmp") < 0)
		return error_sys(err, "start");
	return 0;
}

static int open_claims(int flags, struct error *err)
{
	char path[PATH_MAX];

	if (path_format(path, "%s/" ID_FILE, broker.temporary_dir) < 0 ||
	    (broker.claims_fd = open(path, O_RDWR | O_CLOEXEC | flags, 0600)) < 0)
		return error_sys(err, "open %s", path);
	return 0;
}

/*
 * The same on every start, so that a server can know its own leftovers. The seed sets apart servers
 * that share an engine and have one path, as in two containers; the path sets apart a copy.
 */
static int read_server_id(bool may_make, struct error *err)
{
	const char *path = broker.temporary_dir;
	uint8_t hash[crypto_hash_sha256_BYTES];
	char seed[ID_LENGTH + 1];
	ssize_t size = read_full(broker.claims_fd, seed, ID_LENGTH);

	if (size < 0)
		return error_sys(err, "read %s/" ID_FILE, path);
	if (size < ID_LENGTH) {
		host_random_id(seed);
		if (may_make && (pwrite(broker.claims_fd, seed, ID_LENGTH, 0) != ID_LENGTH ||
				 fsync(broker.claims_fd) < 0))
			return error_sys(err, "write %s/" ID_FILE, path);
	}
	crypto_generichash(hash, sizeof(hash), (const uint8_t *)path, strlen(path),
			   (const uint8_t *)seed, ID_LENGTH);
	sodium_bin2hex(broker.server_id, sizeof(broker.server_id), hash, ID_LENGTH / 2);
	return 0;
}

bool host_is_our_directory(const struct stat *status)
{
	return S_ISDIR(status->st_mode) && status->st_uid == geteuid() &&
	       !(status->st_mode & (S_IWGRP | S_IWOTH));
}

/*
 * Whoever else could write there could aim the audit log at any file, or swap a sandbox's
 * mounts.
 */
static int enter_state_dir(const char *path, struct error *err)
{
	struct stat status;

	if (!realpath(path, broker.temporary_dir) || stat(broker.temporary_dir, &status) < 0 ||
	    path_format(broker.workspaces_dir, "%s/" WORKSPACES_DIR, broker.temporary_dir) < 0)
		return error_sys(err, "state_dir: %s", path);
	if (!host_is_our_directory(&status))
		return error_set(err, ERR_INVALID,
				 "state_dir must be a directory of this user's that nobody else "
				 "can write: %s",
				 path);
	return 0;
}

int host_claim_state(struct error *err)
{
	/* Past every launcher's byte. Unlike flock(), it is not passed on to them. */
	struct flock lock = { .l_type = F_WRLCK, .l_start = (off_t)1 << 62, .l_len = 1 };
	char path[PATH_MAX];

	if (host_state_dir(broker.policy, path, err) < 0)
		return -1;
	/* Searchable by all, for an engine that maps root to another user. */
	if (path_make_directories(path, 0711) < 0)
		return error_sys(err, "state_dir must be a directory that this user can write: %s",
				 path);
	if (enter_state_dir(path, err) < 0 || open_claims(O_CREAT, err) < 0)
		return -1;
	if (fcntl(broker.claims_fd, F_SETLK, &lock) < 0)
		return error_set(err, ERR_CONFLICT, "state_dir: another server is using %s", path);
	return read_server_id(true, err);
}

int host_visit_state(struct error *err)
{
	char path[PATH_MAX];

	if (host_state_dir(broker.policy, path, err) < 0 || enter_state_dir(path, err) < 0 ||
	    open_claims(0, err) < 0)
		return -1;
	return read_server_id(false, err);
}

int host_plant_variables(struct error *err)
{
	return setenv(PLANTED_DOCKER_VARIABLE, "1", 1) | setenv(PLANTED_OTHER_VARIABLE, "1", 1)
		       ? error_no_memory(err)
		       : 0;
}

void host_claim_cgroup(void)
{
	static bool was_tried;

	for (size_t i = 0; !was_tried && i < broker.policy->profile_count; i++)
		if (backend_uses_bubblewrap(broker.policy->profiles[i].backend)) {
			delegation_claim(broker.cgroup_parent, &broker.cgroup_problem);
			was_tried = true;
		}
}

const char *host_boot_id(void)
{
	/* The first of its groups is enough, and identifies the host to nobody. */
	static char start[8 + 1];

	if (!*start &&
	    file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", start, sizeof(start)) < 0)
		*start = '\0';
	return start;
}
