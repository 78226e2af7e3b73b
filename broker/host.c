#include "broker/host.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <sodium.h>
#include <sys/file.h>

#include "broker/broker.h"
#include "broker/launch/local/delegation.h"

static bool is_in_range(uint64_t id)
{
	return id >= broker.policy.uid_range.first && id <= broker.policy.uid_range.last;
}

static int in_use(const char *kind, const char *name, unsigned id, struct error *err)
{
	return error_set(err, ERR_INVALID,
			 "uid_range: %s %s has the number %u, within %" PRIu64 "-%" PRIu64
			 "; set uid_range to a free range",
			 kind, name, id, broker.policy.uid_range.first,
			 broker.policy.uid_range.last);
}

int host_check_uid_range(struct error *err)
{
	bool is_used = geteuid() == 0;
	int result = 0;

	for (size_t i = 0; i < broker.policy.profile_count; i++) {
		const struct profile *profile = &broker.policy.profiles[i];

		is_used |= backend_has_images(profile->backend) && !profile->user.is_set;
	}
	if (!is_used)
		return 0;
	for (const struct passwd *user; result == 0 && (user = getpwent());)
		if (is_in_range(user->pw_uid))
			result = in_use("user", user->pw_name, user->pw_uid, err);
	for (const struct group *group; result == 0 && (group = getgrent());)
		if (is_in_range(group->gr_gid))
			result = in_use("group", group->gr_name, group->gr_gid, err);
	endpwent();
	endgrent();
	return result;
}

void host_random_id(char *id)
{
	uint8_t bytes[ID_LENGTH / 2];

	randombytes_buf(bytes, sizeof(bytes));
	sodium_bin2hex(id, ID_LENGTH + 1, bytes, sizeof(bytes));
}

static const char *directory_from(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value == '/' ? value : NULL;
}

static int choose_state_dir(char path[static PATH_MAX], struct error *err)
{
	const char *state_home = directory_from("XDG_STATE_HOME"), *home = directory_from("HOME");

	if (broker.policy.state_dir || geteuid() == 0)
		return path_format(path, "%s", broker.policy.state_dir ?: "/var/lib/cordon");
	if ((state_home && path_format(path, "%s/cordon", state_home) == 0) ||
	    (home && path_format(path, "%s/.local/state/cordon", home) == 0))
		return 0;
	return error_set(err, ERR_INVALID, "state_dir: set it, since there is no HOME");
}

int host_claim_state(bool keeps_state, struct error *err)
{
	uint8_t hash[crypto_hash_sha256_BYTES];
	char path[PATH_MAX];

	if (!keeps_state) {
		host_random_id(broker.server_id);
		return path_format(broker.temporary_dir, "%s", directory_from("TMPDIR") ?: "/tmp");
	}
	if (choose_state_dir(path, err) < 0)
		return -1;

	/* Searchable by all, for an engine that maps root to another user. Held open as the lock.
	 */
	AUTO_FD int dir = path_make_directories(path, 0711) < 0
				  ? -1
				  : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0 || access(path, W_OK) < 0 || !realpath(path, broker.temporary_dir))
		return error_sys(err, "state_dir must be a directory that this user can write: %s",
				 path);
	if (flock(dir, LOCK_EX | LOCK_NB) < 0)
		return error_set(err, ERR_CONFLICT, "state_dir: another server is using %s", path);
	fd_take(&dir);

	/* The same on every start, so that a server can know its own containers. */
	crypto_hash_sha256(hash, (const uint8_t *)broker.temporary_dir,
			   strlen(broker.temporary_dir));
	sodium_bin2hex(broker.server_id, sizeof(broker.server_id), hash, ID_LENGTH / 2);
	return 0;
}

void host_claim_cgroup(void)
{
	for (size_t i = 0; i < broker.policy.profile_count; i++)
		if (broker.policy.profiles[i].backend == BACKEND_LOCAL) {
			delegation_claim(broker.cgroup_parent, &broker.cgroup_problem);
			return;
		}
}
