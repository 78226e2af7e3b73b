#include "supervisor/cli/flags_policy.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/units.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/key.h"

#define SYSTEM_ENGINE "/var/run/docker.sock"

struct mount_flag {
	char host[PATH_MAX], path[PATH_MAX];
	bool writable;
	struct stat status;
};

int flags_engine_socket(char path[static PATH_MAX], struct error *err)
{
	const char *host = getenv("DOCKER_HOST"), *runtime_dir = getenv("XDG_RUNTIME_DIR");

	if (host && *host) {
		if (after_prefix(host, "unix://"))
			return path_format(path, "%s", after_prefix(host, "unix://"));
		return error_set(err, ERR_INVALID,
				 "DOCKER_HOST: the scheme \"%.*s\" is not supported, only unix://",
				 (int)MIN(strcspn(host, ":"), 32), host);
	}
	if (access(SYSTEM_ENGINE, W_OK) < 0 && runtime_dir &&
	    path_format(path, "%s/docker.sock", runtime_dir) == 0 && access(path, W_OK) == 0)
		return 0;
	return path_format(path, SYSTEM_ENGINE);
}

static int parse_mount(const char *flag, struct mount_flag *mount, struct error *err)
{
	char parts[PATH_MAX];

	if (path_format(parts, "%s", flag) < 0)
		return error_sys(err, "--mount");

	char *last = strrchr(parts, ':');

	mount->writable = last && streq(last, ":rw");
	if (last && (mount->writable || streq(last, ":ro")))
		*last = '\0';

	char *inside = strchr(parts, ':');

	if (inside)
		*inside++ = '\0';
	if (inside && (*inside != '/' || strchr(inside, ':')))
		return error_set(
			err, ERR_INVALID,
			"--mount: \"%.200s\" is not HOST[:PATH][:rw], with an absolute PATH", flag);
	if (!realpath(parts, mount->host) || stat(mount->host, &mount->status) < 0)
		return error_sys(err, "--mount: %s", parts);
	return path_format(mount->path, "%s", inside ?: mount->host);
}

bool flags_mount_covers(const struct options *options, const char *host_path)
{
	struct mount_flag mount;
	struct error reported_earlier;

	for (size_t i = 0; i < options->mounts.count; i++)
		if (parse_mount(options->mounts.items[i], &mount, &reported_earlier) == 0 &&
		    path_is_within(host_path, mount.host))
			return true;
	return false;
}

/* Also starts jobs where the caller stands, if that is mounted; and under root, finds their user.
 */
static int add_mounts(json_t *profile, const struct options *options, struct error *err)
{
	AUTO_JSON json_t *mounts = json_array();
	AUTO_FREE char *here = getcwd(NULL, 0);
	bool has_writable_owner = false;

	for (size_t i = 0; i < options->mounts.count; i++) {
		struct mount_flag mount = { 0 };

		if (parse_mount(options->mounts.items[i], &mount, err) < 0)
			return -1;
		if (json_array_append_new(mounts,
					  json_pack("{ss ss sb}", "host", mount.host, "path",
						    mount.path, "writable", mount.writable)) < 0)
			return error_set(err, ERR_INVALID, "--mount: %.200s is not UTF-8",
					 mount.host);
		if (here && path_is_within(here, mount.host))
			json_object_set_new(
				profile, "cwd",
				json_sprintf("%s%s", mount.path, here + strlen(mount.host)));
		if (geteuid() == 0 && mount.status.st_uid != 0 && !has_writable_owner) {
			json_object_set_new(
				profile, "user",
				json_sprintf("%u:%u", mount.status.st_uid, mount.status.st_gid));
			has_writable_owner = mount.writable;
		}
	}
	return json_object_set(profile, "mounts", mounts);
}

static int add_backend(json_t *profile, const struct options *options, struct error *err)
{
	const char *config_dir = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
	char path[PATH_MAX], real[PATH_MAX];

	json_object_set_new(profile, "backend", json_string(options->image ? "docker" : "local"));
	if (!options->image)
		return 0;
	if (json_object_set_new(profile, "images", json_pack("[s]", options->image)) < 0)
		return error_set(err, ERR_INVALID, "--image: it is not UTF-8");
	if (flags_engine_socket(path, err) < 0 || client_set_text(profile, "socket", path, err) < 0)
		return -1;
	if (path_format(path, "%s%s/config.json", config_dir ?: home ?: "", config_dir ? "" : "/.docker") == 0 &&
	    realpath(path, real) && access(real, R_OK) == 0)
		return client_set_text(profile, "registry_auth", real, err);
	return 0;
}

/* The defaults are those of policy/laptop.yaml. A limit that was asked for is never waived. */
static void add_limits(json_t *profile, const struct options *options)
{
	const struct limits *asked = &options->limits;
	json_t *waived = json_array();

	json_object_set_new(profile, "memory",
			    json_string(QUANTITY(UNIT_BYTES, asked->memory ?: 4 * GIB)));
	json_object_set_new(profile, "cpus",
			    json_string(QUANTITY(UNIT_MILLICPUS, asked->millicpus ?: 8000)));
	client_set_number(profile, "pids", asked->pids ?: 1024);
	client_set_number(profile, "disk", asked->disk);
	client_set_number(profile, "open_files", 8192);
	client_set_number(profile, "max_stream", 1024 * GIB);
	if (!asked->memory) {
		json_array_append_new(waived, json_string("memory"));
		json_array_append_new(waived, json_string("swap"));
	}
	if (!asked->millicpus)
		json_array_append_new(waived, json_string("cpus"));
	if (!asked->pids)
		json_array_append_new(waived, json_string("pids"));
	json_object_set_new(profile, "allow_unenforced", waived);
}

const char *flags_split_env(const char *flag, char name[static PATH_MAX])
{
	const char *equals = strchr(flag, '=');

	path_format(name, "%.*s", (int)strcspn(flag, "="), flag);
	return equals ? equals + 1 : getenv(name);
}

/* What `run` puts in its one request, a server has to put in its profile. */
static int add_job_defaults(json_t *profile, const struct options *options, struct error *err)
{
	AUTO_JSON json_t *env = json_object();
	AUTO_JSON json_t *passed = json_array();
	char name[PATH_MAX];

	for (size_t i = 0; i < options->env.count; i++) {
		const char *value = flags_split_env(options->env.items[i], name);

		if (!strchr(options->env.items[i], '='))
			json_array_append_new(passed, json_string(name));
		else if (client_set_text(env, name, value, err) < 0)
			return -1;
	}
	json_object_set(profile, "env", env);
	json_object_set(profile, "env_allow", passed);
	json_object_set_new(profile, "timeout",
			    json_string(QUANTITY(UNIT_MS, options->timeout_ms ?: HOUR_MS)));
	json_object_set_new(profile, "max_timeout",
			    json_string(QUANTITY(UNIT_MS, options->timeout_ms ?: 24 * HOUR_MS)));
	json_object_set_new(profile, "idle", json_string("1h"));
	client_set_number(profile, "max_output", options->max_output);
	return client_set_text(profile, "cwd", options->cwd, err);
}

static json_t *make_profile(const struct options *options, unsigned command, struct error *err)
{
	AUTO_JSON json_t *profile =
		command == CMD_RUN ? json_pack("{ss ss ss ss}", "timeout", "none", "max_timeout",
					       "none", "max_lifetime", "none", "max_output", "16m")
				   : json_object();

	if (geteuid() != 0)
		json_object_set_new(profile, "user", json_sprintf("%u:%u", geteuid(), getegid()));
	add_limits(profile, options);
	if (add_backend(profile, options, err) < 0 || add_mounts(profile, options, err) < 0 ||
	    client_set_text(profile, "user", options->user, err) < 0 ||
	    client_set_text(profile, "seccomp", options->seccomp, err) < 0 ||
	    (command == CMD_SERVE && add_job_defaults(profile, options, err) < 0))
		return NULL;
	return json_incref(profile);
}

/* JSON is YAML, so the broker reads this as it would any policy. */
int flags_policy_open(const struct options *options, unsigned command, struct error *err)
{
	const char *key = options->api_key ?: getenv("CORDON_KEY");
	json_t *profile = make_profile(options, command, err);

	if (!profile)
		return -1;

	AUTO_JSON json_t *policy =
		json_pack("{si s{so}}", "version", 1, "profiles", "default", profile);
	AUTO_FD int fd = memfd_create("policy", MFD_CLOEXEC);

	if (command == CMD_SERVE && key && *key)
		json_object_set_new(policy, "tenants",
				    json_pack("{s{s[s]}}", "default", "keys", key_hash(key).text));
	if (fd < 0 || json_dumpfd(policy, fd, JSON_COMPACT) < 0 || lseek(fd, 0, SEEK_SET) < 0)
		return error_sys(err, "write a policy for the flags");
	return fd_take(&fd);
}
