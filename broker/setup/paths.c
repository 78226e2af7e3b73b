#include "broker/setup/paths.h"

#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "broker/policy/secrets.h"
#include "common/net/address.h"

#define LINKS_MAX 40

enum rule {
	ONLY_OURS = 1,   /* no other account can change it */
	NO_WRITING = 2,  /* no writable mount holds it */
	NO_MOUNTING = 4, /* no mount at all holds it */
	NOT_STORED = 8, /* it is outside state_dir, where a root server's store has root's rights */
	OBEYED = ONLY_OURS | NO_WRITING | NOT_STORED,
	SECRET = ONLY_OURS | NO_MOUNTING | NOT_STORED
};

/* One look at all of a policy's files. It stops at the first fault. */
struct survey {
	const struct policy *policy;
	struct stat state; /* zero unless the server is root's, and has a state_dir */
	struct error *err;
	bool has_failed;

	/* The file whose turn it is. */
	const char *what, *path;
	unsigned rules;
};

/* Many systems give each user a group of their own, and let it write all that they make. */
static bool is_users_own_group(const char *path, gid_t gid)
{
	const struct passwd *user = getpwuid(geteuid());
	const struct group *group = getgrgid(gid);

	return user && group && user->pw_uid != 0 && user->pw_gid == gid &&
	       streq(user->pw_name, group->gr_name) && !*group->gr_mem &&
	       getxattr(path, "system.posix_acl_access", NULL, 0) < 0;
}

static bool others_can_write(const char *path, const struct stat *status, bool is_last)
{
	struct statvfs fs;

	/* In a sticky folder, others can only add names. A link's mode means nothing. */
	if (S_ISLNK(status->st_mode) || (!is_last && (status->st_mode & S_ISVTX)))
		return false;
	if (!(status->st_mode & S_IWOTH) &&
	    (!(status->st_mode & S_IWGRP) || is_users_own_group(path, status->st_gid)))
		return false;
	/* A cluster mounts its configuration so, in a folder of mode 0777. */
	return statvfs(path, &fs) < 0 || !(fs.f_flag & ST_RDONLY);
}

static int check_owner(const struct survey *it, const char *path, const struct stat *status,
		       bool is_last)
{
	if (status->st_uid != 0 && status->st_uid != geteuid())
		return error_set(it->err, ERR_INVALID,
				 "%s %.150s could be changed by uid %u, who owns %.150s; keep it "
				 "where only %s can write",
				 it->what, it->path, status->st_uid, path,
				 geteuid() ? "you and root" : "root");
	if (others_can_write(path, status, is_last))
		return error_set(it->err, ERR_INVALID,
				 "%s %.150s: %s can rewrite it; run chmod go-w %.150s", it->what,
				 it->path, status->st_mode & S_IWOTH ? "any user" : "a group",
				 path);
	return 0;
}

/* By inode, since a directory that is bound in two places has two real paths. */
static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_source(const struct mount *mount, const char *path, const struct stat *status)
{
	const char *mark = strstr(mount->host, USER_MARK), *name = strrchr(path, '/') + 1;
	const char *host =
		mark ? FORMAT("%.*s%s", (int)(mark - mount->host), mount->host, name) : mount->host;
	struct stat source;

	return lstat(host, &source) == 0 && is_same_file(&source, status) &&
	       (!mark || getpwnam(name));
}

static int check_mounts(const struct survey *it, const char *path, const struct stat *status,
			bool is_last)
{
	bool is_all = it->rules & NO_MOUNTING;

	for (size_t i = 0; i < it->policy->profile_count; i++) {
		const struct profile *profile = &it->policy->profiles[i];

		for (size_t j = 0; j < profile->mounts.count; j++) {
			const struct mount *mount = &profile->mounts.items[j];

			if ((is_all || mount->writable) &&
			    (is_source(mount, path, status) ||
			     (is_last && path_is_within(mount->host, path))))
				return error_set(
					it->err, ERR_INVALID,
					"profile %s: the %smount %.150s would give jobs %s "
					"%.150s; %s",
					profile->name, is_all ? "" : "writable ", mount->host,
					it->what, it->path,
					is_all ? "mount only what they need"
					       : "keep the two apart");
		}
	}
	return 0;
}

static int check_step(const struct survey *it, const char *path, const struct stat *status,
		      bool is_last)
{
	if (((it->rules & ONLY_OURS) && check_owner(it, path, status, is_last) < 0) ||
	    check_mounts(it, path, status, is_last) < 0)
		return -1;
	if ((it->rules & NOT_STORED) && S_ISDIR(it->state.st_mode) &&
	    is_same_file(status, &it->state))
		return error_set(it->err, ERR_INVALID,
				 "%s %.150s is in the state_dir %.150s, where the store could "
				 "change it; keep the two apart",
				 it->what, it->path, path);
	return 0;
}

/* `path` has no link in it, but for its last part. */
static int check_upwards(const struct survey *it, const char *path, bool is_last)
{
	struct stat status;

	for (char *at = FORMAT("%s", path);; at = dirname(at), is_last = false) {
		if (lstat(at, &status) == 0 && check_step(it, at, &status, is_last) < 0)
			return -1;
		if (streq(at, "/"))
			return 0;
	}
}

/* Resolves the path as far as it exists. Each link on the way counts, as does where it leads. */
static int check_path(const struct survey *it, const char *path, int links_left)
{
	char real[PATH_MAX] = "", rest[PATH_MAX], next[PATH_MAX], target[PATH_MAX];
	char *left = rest;

	if (path_format(rest, "%s", path) < 0 || (*path != '/' && !getcwd(real, sizeof(real))))
		return error_sys(it->err, "%s %.200s", it->what, it->path);
	for (const char *name; (name = strsep(&left, "/"));) {
		if (streq(name, "..") && *real)
			*strrchr(real, '/') = '\0';
		if (!*name || streq(name, ".") || streq(name, ".."))
			continue;

		ssize_t size = path_format(next, "%s/%s", streq(real, "/") ? "" : real, name) < 0
				       ? -1
				       : readlink(next, target, sizeof(target) - 1);

		if (size < 0 && errno == ENAMETOOLONG)
			return error_sys(it->err, "%s %.200s", it->what, it->path);
		if (size < 0) {
			memcpy(real, next, sizeof(real));
			continue;
		}
		target[size] = '\0';
		if (check_upwards(it, next, false) < 0)
			return -1;
		errno = ELOOP;
		if (!links_left || path_format(next, "%s/%s/%s", *target == '/' ? "" : real, target,
					       left ?: "") < 0)
			return error_sys(it->err, "%s %.200s", it->what, it->path);
		return check_path(it, next, links_left - 1);
	}
	return check_upwards(it, *real ? real : "/", true);
}

static void guard(struct survey *it, const char *what, const char *path, unsigned rules)
{
	if (!path || it->has_failed)
		return;
	it->what = what;
	it->path = path;
	it->rules = rules;
	it->has_failed = check_path(it, path, LINKS_MAX) < 0;
}

static int guard_source(struct survey *it, int fd, const char *source)
{
	bool has_password = *it->policy->egress_proxy.login;
	char opened[PATH_MAX] = "";
	struct stat status;

	if (fstat(fd, &status) < 0 ||
	    readlink(FORMAT("/proc/self/fd/%d", fd), opened, sizeof(opened) - 1) < 0)
		return error_sys(it->err, "examine %s", source);
	/* A pipe or a terminal comes from whoever started us. */
	if (*opened != '/' || !status.st_nlink || S_ISCHR(status.st_mode))
		return 0;
	if (has_password && ((status.st_mode & S_IROTH) ||
			     ((status.st_mode & S_IRGRP) && status.st_gid != getegid())))
		return error_set(it->err, ERR_INVALID,
				 "%.200s holds the password of egress_proxy, and others can read "
				 "it; run chmod 600 on it",
				 source);
	/* What the name leads to now may not be what was opened. */
	guard(it, "the policy", source, has_password ? SECRET : OBEYED);
	guard(it, "the policy", opened, has_password ? SECRET : OBEYED);
	return 0;
}

static void guard_named_files(struct survey *it, const struct policy *policy)
{
	struct address address;
	const struct secrets *secrets;
	struct error ignored;

	for (size_t at = 0; (secrets = policy_secrets_at(policy, at)); at++)
		for (size_t i = 0; i < secrets->count; i++)
			guard(it, "the credential",
			      *secrets->items[i].file ? secrets->items[i].file : NULL, SECRET);
	guard(it, "the TLS certificate", policy->tls.certificate_path, OBEYED);
	guard(it, "the TLS key", policy->tls.key_path, SECRET);
	guard(it, "the ssh_config", policy->ssh_config, OBEYED);
	for (size_t i = 0; i < policy->profile_count; i++) {
		const struct profile *profile = &policy->profiles[i];

		guard(it, "the registry_auth", profile->registry_auth, SECRET);
		guard(it, "the egress_ca", profile->egress_ca, OBEYED);
		guard(it, "the kubeconfig", profile->pod.cluster.kubeconfig, SECRET);
		guard(it, "the kubectl", profile->pod.cluster.kubectl, OBEYED);
		guard(it, "the vm_image", profile->vm.image, NO_WRITING | NOT_STORED);
	}
	/* A job that put a socket of its own there would be sent others' keys. */
	for (size_t i = 0; i < policy->listen.count; i++)
		if (address_parse(policy->listen.items[i], &address, &ignored) == 0 &&
		    address.any.sa_family == AF_UNIX)
			guard(it, "the server's socket", address.local.sun_path, NO_WRITING);
}

/* Whoever can reach an engine has its rights, whether or not the policy makes use of it. */
static void guard_engines(struct survey *it, const struct policy *policy)
{
	static const char what[] = "an engine's socket";
	static const char *const usual[] = { "docker.sock", "docker/containerd/containerd.sock",
					     "podman/podman.sock", "containerd/containerd.sock",
					     "crio/crio.sock" };
	const char *own = FORMAT("/run/user/%u", geteuid());
	const char *const folders[] = { "/run", own, getenv("XDG_RUNTIME_DIR") ?: own };
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT(folders); i++)
		for (size_t j = 0; j < COUNT(usual); j++)
			if (path_format(path, "%s/%s", folders[i], usual[j]) == 0 &&
			    access(path, F_OK) == 0)
				guard(it, what, path, NO_MOUNTING);
	guard(it, what, policy->docker_socket, NO_MOUNTING);
	guard(it, what, policy->podman_socket, NO_MOUNTING);
	guard(it, what, after_prefix(getenv("DOCKER_HOST") ?: "", "unix://"), NO_MOUNTING);
	guard(it, what, after_prefix(getenv("CONTAINER_HOST") ?: "", "unix://"), NO_MOUNTING);
	for (size_t i = 0; i < policy->profile_count; i++)
		guard(it, what, policy->profiles[i].socket, NO_MOUNTING);
}

int paths_check(const struct policy *policy, int fd, const char *source, const char *state_dir,
		struct error *err)
{
	struct survey it = { policy, .err = err };

	if (geteuid() == 0 && state_dir)
		stat(state_dir, &it.state);
	if (source) {
		if (guard_source(&it, fd, source) < 0)
			return -1;
		guard(&it, "Cordon's own program", "/proc/self/exe", NOT_STORED);
		/* A cluster's volume is open to all at its top. The directory is checked on use. */
		guard(&it, "the state_dir", state_dir, NO_WRITING | (geteuid() ? 0 : ONLY_OURS));
		guard_named_files(&it, policy);
	}
	guard_engines(&it, policy);
	return it.has_failed ? -1 : 0;
}
