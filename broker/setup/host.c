#include "broker/setup/host.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <sodium.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "broker/policy/check.h"
#include "broker/policy/load.h"
#include "broker/setup/paths.h"
#include "common/base/log.h"
#include "common/base/peer.h"
#include "common/wire/image_store.h"
#include "common/wire/state_dir.h"

#define ID_FILE "server-id"

/* What the server's fields point to. */
static char server_id[ID_LENGTH + 1], temporary_dir[PATH_MAX], workspaces_dir[PATH_MAX];

struct faults host_faults;

static bool uses_id_blocks(const struct policy *policy)
{
	for (size_t i = 0; i < policy->profile_count; i++)
		if (policy->profiles[i].backend == BACKEND_LOCAL &&
		    policy->profiles[i].images.count)
			return geteuid() == 0;
	return false;
}

static int check_id(const struct policy *policy, const char *kind, const char *name, unsigned id,
		    struct error *err)
{
	const struct uid_range *range = &policy->uid_range;
	bool is_in_block =
		id >= ID_BLOCKS_START && (id - ID_BLOCKS_START) / ID_BLOCK_SIZE < ID_BLOCKS;

	if ((id >= PROXY_UID && id <= CORE_UID) || (is_in_block && uses_id_blocks(policy)))
		return error_set(
			err, ERR_INVALID,
			"%s %s has the number %u, which Cordon's own processes run as; give "
			"it another",
			kind, name, id);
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
		result = check_id(policy, "user", user->pw_name, user->pw_uid, err);
	for (const struct group *group; result == 0 && (group = getgrent()); groups++)
		result = check_id(policy, "group", group->gr_name, group->gr_gid, err);
	endpwent();
	endgrent();
	if (result < 0 || check_listed(users, "/etc/passwd", err) < 0)
		return -1;
	return check_listed(groups, "/etc/group", err);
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

int host_look_up(struct person *person, struct error *err)
{
	static char texts[16 * KIB], hex[2 * NAME_HASH_SIZE + 1];
	uint8_t hash[NAME_HASH_SIZE] = { 0 };
	struct passwd entry, *found;

	errno = getpwuid_r((uid_t)person->uid, &entry, texts, sizeof(texts), &found);
	if (errno && errno != ENOENT)
		return error_sys(err, "read the list of users");
	if ((person->is_known = !errno && found)) {
		person->gid = entry.pw_gid;
		crypto_generichash(hash, sizeof(hash), (const uint8_t *)entry.pw_name,
				   strlen(entry.pw_name), NULL, 0);
	}
	person->name = person->is_known && text_is_name(entry.pw_name) ? entry.pw_name : "";
	person->name_hash = sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hash));
	return 0;
}

/* Only where {user} needs it, since a directory can be slow. */
static void look_up_owner(struct policy *policy)
{
	struct person *owner = &policy->owner;
	bool is_needed = false;
	struct error stays_nameless;

	for (size_t i = 0; i < policy->profile_count; i++)
		is_needed |= policy->is_keyless && policy->profiles[i].names_user;
	owner->uid = is_needed ? peer_starter() : 0;
	if (is_needed && (host_look_up(owner, &stays_nameless) < 0 || !owner->is_known)) {
		owner->uid = geteuid();
		host_look_up(owner, &stays_nameless);
	}
}

static int by_line(const void *a, const void *b)
{
	const struct fault *one = a, *other = b;

	return (one->line > other->line) - (one->line < other->line)
		       ?: strcmp(one->message, other->message);
}

struct policy *host_load_policy(int fd, const char *source, bool is_private, struct error *err)
{
	AUTO_BUFFER struct buffer yaml = { 0 };
	struct policy *policy;
	char state[PATH_MAX];

	if (read_all(fd, &yaml, POLICY_BYTES_MAX) < 0) {
		error_sys(err, "read %s", source ?: "the policy");
		return NULL;
	}
	if (!(policy = policy_parse(buffer_slice(&yaml), source, err))) {
		policy_find_faults(buffer_slice(&yaml), source, &host_faults);
		qsort(host_faults.items, host_faults.count, sizeof(struct fault), by_line);
		return NULL;
	}
	policy->saved.server_uid = geteuid();
	policy->saved.starter_uid = peer_starter();

	bool has_state = source && !is_private && host_state_dir(policy, state, err) == 0;

	if (paths_check(policy, fd, source, has_state ? state : NULL, err) < 0 ||
	    (is_private && policy_make_private(policy, err) < 0)) {
		policy_release(policy);
		return NULL;
	}
	if (*policy->missing_name.message)
		log_line("warning: %s:%s; the name is ignored", source,
			 policy->missing_name.message);
	look_up_owner(policy);
	return policy;
}

/* It keeps nothing but images, in the state_dir that it would have had. */
int host_go_stateless(const struct policy *policy, struct server *server, struct error *err)
{
	static char state_dir[PATH_MAX];
	const char *temporary = getenv("TMPDIR") ?: "";
	int claims = memfd_create("claims", 0);

	random_id(server_id);
	server->id = server_id;
	server->claims_fd = (uint64_t)claims;
	server->temporary_dir = *temporary == '/' ? temporary : "/tmp";
	server->workspaces_dir = "";
	server->state_dir = host_state_dir(policy, state_dir, err) < 0 ? "" : state_dir;
	return claims < 0 ? error_sys(err, "start") : 0;
}

/*
 * The same on every start, so that a server can know its own leftovers. The seed sets apart servers
 * that share an engine and have one path, as in two containers; the path sets apart a copy.
 */
static int read_server_id(struct server *server, int claims, struct error *err)
{
	const char *path = temporary_dir;
	uint8_t hash[crypto_hash_sha256_BYTES];
	char seed[ID_LENGTH + 1];
	ssize_t size = read_full(claims, seed, ID_LENGTH);

	if (size < 0)
		return error_sys(err, "read %s/" ID_FILE, path);
	if (size < ID_LENGTH) {
		random_id(seed);
		if (server->keeps_state &&
		    (pwrite(claims, seed, ID_LENGTH, 0) != ID_LENGTH || fsync(claims) < 0))
			return error_sys(err, "write %s/" ID_FILE, path);
	}
	crypto_generichash(hash, sizeof(hash), (const uint8_t *)path, strlen(path),
			   (const uint8_t *)seed, ID_LENGTH);
	sodium_bin2hex(server_id, sizeof(server_id), hash, ID_LENGTH / 2);
	server->id = server_id;
	server->claims_fd = (uint64_t)claims;
	server->state_dir = server->temporary_dir = temporary_dir;
	server->workspaces_dir = workspaces_dir;
	return 0;
}

/*
 * Whoever else could write there could aim the audit log at any file, or swap a sandbox's
 * mounts.
 */
static int enter_state_dir(const char *path, struct error *err)
{
	struct stat status;

	if (!realpath(path, temporary_dir) || stat(temporary_dir, &status) < 0 ||
	    path_format(workspaces_dir, "%s/" WORKSPACES_DIR, temporary_dir) < 0)
		return error_sys(err, "state_dir: %s", path);
	if (!is_our_directory(&status))
		return error_set(err, ERR_INVALID, STATE_DIR_RULE ": %s", path);
	return 0;
}

int host_open_state(const struct policy *policy, struct server *server, struct error *err)
{
	/* Past every launcher's byte. Unlike flock(), it is not passed on to them. */
	struct flock lock = { .l_type = F_WRLCK, .l_start = (off_t)1 << 62, .l_len = 1 };
	char path[PATH_MAX], id_path[PATH_MAX];
	int claims;

	if (host_state_dir(policy, path, err) < 0)
		return -1;
	/* Searchable by all, for an engine that maps root to another user. */
	if (server->keeps_state && path_make_directories(path, 0711) < 0)
		return error_sys(err, "state_dir must be a directory that this user can write: %s",
				 path);
	if (enter_state_dir(path, err) < 0)
		return -1;
	if (path_format(id_path, "%s/" ID_FILE, temporary_dir) < 0 ||
	    (claims = open(id_path, O_RDWR | (server->keeps_state ? O_CREAT : 0), 0600)) < 0)
		return error_sys(err, "open %s", id_path);
	if (server->keeps_state && fcntl(claims, F_SETLK, &lock) < 0)
		return error_set(err, ERR_CONFLICT, "state_dir: another server is using %s", path);
	return read_server_id(server, claims, err);
}
