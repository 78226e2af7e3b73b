#include "broker/setup/paths.h"

#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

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

/* Zero unless the server is root's, and has one. */
static struct stat state;

struct guarded {
	const struct policy *policy;
	const char *what, *path;
	unsigned rules;
	int links; /* followed so far */
	struct error *err;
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

static int check_owner(const struct guarded *it, const char *path, const struct stat *status,
		       bool is_last)
{
	if (!(it->rules & ONLY_OURS))
		return 0;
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
static bool is_source(const struct mount *mount, const char *path, const struct stat *status)
{
	const char *mark = strstr(mount->host, USER_MARK), *name = strrchr(path, '/') + 1;
	char host[PATH_MAX];
	struct stat source;

	path_format(host, "%.*s%s", (int)(mark ? mark - mount->host : PATH_MAX), mount->host,
		    mark ? name : "");
	return lstat(host, &source) == 0 && source.st_dev == status->st_dev &&
	       source.st_ino == status->st_ino && (!mark || getpwnam(name));
}

static int check_mounts(const struct guarded *it, const char *path, const struct stat *status,
			bool is_last)
{
	for (size_t i = 0; i < it->policy->profile_count; i++) {
		const struct profile *profile = &it->policy->profiles[i];

		for (size_t j = 0; j < profile->mounts.count; j++) {
			const struct mount *mount = &profile->mounts.items[j];
			bool is_all = it->rules & NO_MOUNTING;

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

static int check_stored(const struct guarded *it, const char *path, const struct stat *status)
{
	if (!(it->rules & NOT_STORED) || !S_ISDIR(state.st_mode) ||
	    status->st_dev != state.st_dev || status->st_ino != state.st_ino)
		return 0;
	return error_set(it->err, ERR_INVALID,
			 "%s %.150s is in the state_dir %.150s, where the store could change it; "
			 "keep the two apart",
			 it->what, it->path, path);
}

/* `path` has no link in it, but for its last part. */
static int check_upwards(const struct guarded *it, const char *path, bool is_last)
{
	char copy[PATH_MAX];
	struct stat status;

	path_format(copy, "%s", path);
	for (char *at = copy;; at = dirname(at), is_last = false) {
		if (lstat(at, &status) == 0 && (check_owner(it, at, &status, is_last) < 0 ||
						check_mounts(it, at, &status, is_last) < 0 ||
						check_stored(it, at, &status) < 0))
			return -1;
		if (streq(at, "/"))
			return 0;
	}
}

/* Resolves the path as far as it exists. Each link on the way counts, as does where it leads. */
static int check_path(struct guarded *it, const char *path)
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
		if (++it->links > LINKS_MAX ||
		    path_format(next, "%s/%s/%s", *target == '/' ? "" : real, target, left ?: "") <
			    0)
			return error_sys(it->err, "%s %.200s", it->what, it->path);
		return check_path(it, next);
	}
	return check_upwards(it, *real ? real : "/", true);
}

static int guard(const struct policy *policy, const char *what, const char *path, unsigned rules,
		 struct error *err)
{
	return path ? check_path(&(struct guarded){ policy, what, path, rules, 0, err }, path) : 0;
}

static int check_source(const struct policy *policy, int fd, const char *source, struct error *err)
{
	unsigned rules = *policy->egress_proxy.login ? SECRET : OBEYED;
	char link[32], opened[PATH_MAX] = "";
	struct stat status;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (fstat(fd, &status) < 0 || readlink(link, opened, sizeof(opened) - 1) < 0)
		return error_sys(err, "examine %s", source);
	/* A pipe or a terminal comes from whoever started us. */
	if (*opened != '/' || !status.st_nlink || S_ISCHR(status.st_mode))
		return 0;
	if (*policy->egress_proxy.login &&
	    ((status.st_mode & S_IROTH) ||
	     ((status.st_mode & S_IRGRP) && status.st_gid != getegid())))
		return error_set(err, ERR_INVALID,
				 "%.200s holds the password of egress_proxy, and others can read "
				 "it; run chmod 600 on it",
				 source);
	/* What the name leads to now may not be what was opened. */
	if (guard(policy, "the policy", source, rules, err) < 0)
		return -1;
	return guard(policy, "the policy", opened, rules, err);
}

static int check_named_files(const struct policy *policy, struct error *err)
{
	struct address address;

	if (guard(policy, "the TLS certificate", policy->tls.certificate_path, OBEYED, err) < 0 ||
	    guard(policy, "the TLS key", policy->tls.key_path, SECRET, err) < 0 ||
	    guard(policy, "the ssh_config", policy->ssh_config, OBEYED, err) < 0)
		return -1;
	for (size_t i = 0; i < policy->profile_count; i++) {
		const struct profile *profile = &policy->profiles[i];
		const struct cluster *cluster = &profile->pod.cluster;

		if (guard(policy, "the registry_auth", profile->registry_auth, SECRET, err) < 0 ||
		    guard(policy, "the kubeconfig", cluster->kubeconfig, SECRET, err) < 0 ||
		    guard(policy, "the kubectl", cluster->kubectl, OBEYED, err) < 0 ||
		    guard(policy, "the vm_image", profile->vm.image, NO_WRITING | NOT_STORED, err) <
			    0)
			return -1;
	}
	/* A job that put a socket of its own there would be sent others' keys. */
	for (size_t i = 0; i < policy->listen.count; i++)
		if (address_parse(policy->listen.items[i], &address, err) == 0 &&
		    address.any.sa_family == AF_UNIX &&
		    guard(policy, "the server's socket", address.local.sun_path, NO_WRITING, err) <
			    0)
			return -1;
	return 0;
}

static int guard_engine(const struct policy *policy, const char *socket, struct error *err)
{
	return guard(policy, "an engine's socket", socket, NO_MOUNTING, err);
}

/* Whoever can reach an engine has its rights, whether or not the policy makes use of it. */
static int check_engines(const struct policy *policy, struct error *err)
{
	static const char *const usual[] = { "docker.sock", "docker/containerd/containerd.sock",
					     "podman/podman.sock", "containerd/containerd.sock",
					     "crio/crio.sock" };
	const char *const named[] = { policy->docker_socket, policy->podman_socket,
				      after_prefix(getenv("DOCKER_HOST") ?: "", "unix://"),
				      after_prefix(getenv("CONTAINER_HOST") ?: "", "unix://") };
	char own[32], path[PATH_MAX];
	const char *const folders[] = { "/run", own, getenv("XDG_RUNTIME_DIR") ?: own };

	snprintf(own, sizeof(own), "/run/user/%u", geteuid());
	for (size_t i = 0; i < COUNT(folders) * COUNT(usual); i++)
		if (path_format(path, "%s/%s", folders[i / COUNT(usual)],
				usual[i % COUNT(usual)]) == 0 &&
		    access(path, F_OK) == 0 && guard_engine(policy, path, err) < 0)
			return -1;
	for (size_t i = 0; i < COUNT(named); i++)
		if (guard_engine(policy, named[i], err) < 0)
			return -1;
	for (size_t i = 0; i < policy->profile_count; i++)
		if (guard_engine(policy, policy->profiles[i].socket, err) < 0)
			return -1;
	return 0;
}

int paths_check(const struct policy *policy, int fd, const char *source, const char *state_dir,
		struct error *err)
{
	/* A cluster's volume is open to all at its top. The directory itself is checked on use. */
	unsigned of_state = geteuid() == 0 ? ONLY_OURS | NO_WRITING : NO_WRITING;

	if (geteuid() == 0 && state_dir)
		stat(state_dir, &state);
	if (source &&
	    (check_source(policy, fd, source, err) < 0 ||
	     guard(policy, "Cordon's own program", "/proc/self/exe", NOT_STORED, err) < 0 ||
	     guard(policy, "the state_dir", state_dir, of_state, err) < 0 ||
	     check_named_files(policy, err) < 0))
		return -1;
	return check_engines(policy, err);
}
