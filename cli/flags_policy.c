#include "cli/flags_policy.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "cli/git.h"
#include "cli/key.h"
#include "cli/misc.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/units.h"
#include "common/wire/backend.h"

#define SYSTEM_ENGINE "/var/run/docker.sock"

struct mount_flag {
	char host[PATH_MAX], path[PATH_MAX];
	bool writable;
	struct stat status;
};

/* Leaves the path empty if the variable is not set. */
static int socket_from(const char *variable, char path[static PATH_MAX], struct error *err)
{
	const char *host = getenv(variable) ?: "";

	*path = '\0';
	if (!*host || after_prefix(host, "unix://"))
		return path_format(path, "%s", after_prefix(host, "unix://") ?: "");
	return error_set(err, ERR_INVALID, "%s: the scheme \"%.*s\" is not supported, only unix://",
			 variable, (int)MIN(strcspn(host, ":"), 32), host);
}

int flags_engine_socket(char path[static PATH_MAX], struct error *err)
{
	const char *runtime_dir = getenv("XDG_RUNTIME_DIR");

	if (socket_from("DOCKER_HOST", path, err) < 0)
		return -1;
	if (*path ||
	    (access(SYSTEM_ENGINE, W_OK) < 0 && runtime_dir &&
	     path_format(path, "%s/docker.sock", runtime_dir) == 0 && access(path, W_OK) == 0))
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
	/* As the user spelt it, so that --cwd and their own paths work even through a link. */
	return path_format(mount->path, "%s", inside ?: path_is_clean(parts) ? parts : mount->host);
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

/* Also sets `cwd` if the current directory is mounted, and under root chooses the jobs' user. */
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
	return options->mounts.count ? json_object_set(profile, "mounts", mounts) : 0;
}

int flags_runtime(const struct options *options, struct runtime *runtime, struct error *err)
{
	const char *named = options->tools_runtime ?: options->backend;

	*runtime =
		(struct runtime){ options->image ? BACKEND_DOCKER : BACKEND_LOCAL, options->image };
	if (options->backend && !options->tools_runtime && streq(named, "kubernetes")) {
		runtime->backend = BACKEND_KUBERNETES;
		return options->image && options->runner_image
			       ? 0
			       : error_set(err, ERR_INVALID,
					   "--backend=kubernetes needs --image and --runner-image");
	}
	if (options->runner_image)
		return error_set(err, ERR_INVALID, "--runner-image: it needs --backend=kubernetes");
	if (!!options->image + !!options->backend + !!options->tools_runtime > 1)
		return error_set(err, ERR_INVALID,
				 "give only one of --image, --backend and --tools-runtime");
	if (options->runtime && !options->image && !named)
		return error_set(err, ERR_INVALID,
				 "--runtime: it is one of Docker's, so it needs --image");
	if (options->backend ? streq(named, "vm") : options->docker && !named && !options->image) {
		runtime->backend = BACKEND_VM;
		return 0;
	}
	if (!named || (options->backend && streq(named, "local")) ||
	    runtime_parse(named, runtime, err) == 0)
		return 0;
	return error_append(err,
			    "; the forms are %sdocker:IMAGE, podman:IMAGE, docker-container:ID, "
			    "podman-container:ID and ssh:TARGET",
			    options->backend ? "local, vm, kubernetes, " : "");
}

static void add_backend(json_t *profile, const struct runtime *runtime)
{
	const char *config_dir = getenv("DOCKER_CONFIG");
	AUTO_FREE char *logins =
		config_dir ? xasprintf("%s/config.json", config_dir)
			   : xasprintf("%s/.docker/config.json", getenv("HOME") ?: "");
	char real[PATH_MAX];

	json_set_text(profile, "backend", backend_names[runtime->backend]);
	if (!backend_has_images(runtime->backend)) {
		json_set_text(profile, "target", runtime->target);
		return;
	}
	json_object_set_new(profile, "images",
			    json_pack("[o]", json_string_nocheck(runtime->target)));
	if (runtime->backend != BACKEND_KUBERNETES && realpath(logins, real) &&
	    access(real, R_OK) == 0)
		json_set_text(profile, "registry_auth", real);
}

/* An engine's variable matters, and can be wrong, only if something may use that engine. */
static int add_engines(json_t *policy, const struct options *options, enum backend backend,
		       struct error *err)
{
	bool may_use_any = options->allowed_runtimes.count;
	char path[PATH_MAX];

	if (may_use_any || backend == BACKEND_DOCKER || backend == BACKEND_CONTAINER) {
		if (flags_engine_socket(path, err) < 0)
			return -1;
		json_set_text(policy, "docker_socket", path);
	}
	if (may_use_any || backend_is_podman(backend)) {
		if (socket_from("CONTAINER_HOST", path, err) < 0)
			return -1;
		json_set_text(policy, "podman_socket", *path ? path : NULL);
	}
	return 0;
}

/* `text` has commas between its items. NULL sets nothing. */
static void set_list(json_t *object, const char *key, const char *text)
{
	struct strings items = { 0 };

	if (!text)
		return;
	strings_add_list(&items, text);
	json_object_set_new(object, key, json_list(items));
}

/* An attached backend has no limits. Any that were asked for are passed on, to be refused. */
static void add_asked_limits(json_t *profile, const struct limits *asked)
{
	json_set_number(profile, "memory", asked->memory);
	json_set_number(profile, "cpus", asked->millicpus ? 1 : 0);
	json_set_number(profile, "pids", asked->pids);
	json_set_number(profile, "disk", asked->disk);
}

/*
 * The defaults are those of policy/laptop.yaml. A limit that was asked for is never waived, but an
 * ordinary user may have no cgroup to be had, and the runner then holds `memory` itself.
 */
static void add_limits(json_t *profile, const struct options *options, enum backend backend)
{
	const struct limits *asked = &options->limits;
	struct strings waived = { 0 };

	json_set_text(profile, "memory", QUANTITY(UNIT_BYTES, asked->memory ?: 4 * GIB));
	json_set_text(profile, "cpus", QUANTITY(UNIT_MILLICPUS, asked->millicpus ?: 8000));
	json_set_number(profile, "pids", asked->pids ?: 1024);
	json_set_number(profile, "disk", asked->disk);
	json_set_number(profile, "open_files", 8192);

	if (!asked->memory || (backend == BACKEND_LOCAL && geteuid() != 0))
		strings_add_list(&waived, "memory, swap");
	if (!asked->millicpus)
		strings_add(&waived, "cpus");
	if (!asked->pids)
		strings_add(&waived, "pids");
	json_object_set_new(profile, "allow_unenforced", json_list(waived));
}

const char *flags_split_env(const char *flag, char name[static PATH_MAX])
{
	const char *equals = strchr(flag, '=');

	path_format(name, "%.*s", (int)strcspn(flag, "="), flag);
	return equals ? equals + 1 : getenv(name);
}

/* A job can rewrite a worktree's pointer, so what it points to is never mounted unasked. */
static void prepare_git(const json_t *profile, json_t *env, const struct options *options)
{
	const char *project =
		json_text_or(json_array_get(json_object_get(profile, "mounts"), 0), "host", "/");
	AUTO_JSON json_t *found = git_find_repository(project);
	const char *repository = json_string_value(found);

	git_add_settings(env, project);
	if (repository && !flags_mount_covers(options, repository))
		log_line("warning: git will not work in the sandbox, since the repository is "
			 "outside the mount; add --mount %s:rw",
			 repository);
}

/* What `run` puts in its one request, a server has to put in its profile. */
static void add_job_defaults(json_t *profile, const struct options *options)
{
	AUTO_JSON json_t *env = json_object();
	AUTO_JSON json_t *passed = json_array();
	char name[PATH_MAX];

	if (options->mounts.count)
		prepare_git(profile, env, options);
	for (size_t i = 0; i < options->env.count; i++) {
		const char *value = flags_split_env(options->env.items[i], name);

		if (!strchr(options->env.items[i], '='))
			json_array_append_new(passed, json_string_nocheck(name));
		else
			json_set_text(env, name, value);
	}
	json_object_set(profile, "env", env);
	json_object_set(profile, "env_allow", passed);
	json_set_text(profile, "timeout", QUANTITY(UNIT_MS, options->timeout_ms ?: HOUR_MS));
	json_set_text(profile, "max_timeout",
		      QUANTITY(UNIT_MS, options->timeout_ms ?: 24 * HOUR_MS));
	json_set_text(profile, "idle", QUANTITY(UNIT_MS, options->idle_ms ?: HOUR_MS));
	json_set_number(profile, "max_output", options->max_output);
	if (options->tools_runtime)
		json_object_set_new(profile, "pinned", json_true());
	set_list(profile, "tools", options->tools);
	json_set_text(profile, "cwd", options->cwd);
}

/* A key that the backend lacks is passed on too, for the broker to refuse by name. */
static int add_settings(json_t *profile, const struct options *options, struct error *err)
{
	struct strings egress = { 0 };
	char image[PATH_MAX];

	for (size_t i = 0; i < options->egress.count; i++)
		strings_add_list(&egress, options->egress.items[i]);
	json_object_set_new(profile, "egress", json_list(egress));
	json_set_text(profile, "ports", options->ports);
	if (options->docker)
		json_object_set_new(profile, "docker", json_true());
	if (options->vm_image && !realpath(options->vm_image, image))
		return error_sys(err, "--vm-image: %s", options->vm_image);
	json_set_text(profile, "vm_image", options->vm_image ? image : NULL);
	json_set_text(profile, "emulation", options->emulation);
	json_set_text(profile, "user", options->user);
	json_set_text(profile, "seccomp", options->seccomp);
	json_set_text(profile, "runtime", options->runtime);
	json_set_text(profile, "namespace", options->namespace);
	json_set_text(profile, "runner_image", options->runner_image);
	return 0;
}

static json_t *make_profile(const struct options *options, const struct runtime *runtime,
			    unsigned command, struct error *err)
{
	AUTO_JSON json_t *profile =
		command == CMD_RUN ? json_pack("{ss ss ss ss}", "timeout", "none", "max_timeout",
					       "none", "max_lifetime", "none", "max_output", "16m")
				   : json_object();

	json_set_number(profile, "max_stream", 1024 * GIB);
	if (backend_is_attached(runtime->backend)) {
		add_asked_limits(profile, &options->limits);
	} else {
		add_limits(profile, options, runtime->backend);
		if (geteuid() != 0 && runtime->backend != BACKEND_KUBERNETES)
			json_object_set_new(profile, "user",
					    json_sprintf("%u:%u", geteuid(), getegid()));
	}
	add_backend(profile, runtime);
	if (add_mounts(profile, options, err) < 0 || add_settings(profile, options, err) < 0)
		return NULL;
	if (command != CMD_RUN)
		add_job_defaults(profile, options);
	return json_incref(profile);
}

/* Each key is a tenant, so that those who hold different ones do not share a sandbox. */
static int add_tenants(json_t *policy, const struct options *options, struct error *err)
{
	/* No flag could raise max_rate. */
	AUTO_JSON json_t *rights = json_pack(
		"{so ss}", "runtimes", json_list(options->allowed_runtimes), "max_rate", "none");
	AUTO_JSON json_t *tenants = json_object();
	struct strings keys = { 0 };
	char name[32];

	if (options->api_key)
		strings_add_list(&keys, options->api_key);
	else if (env_text("CORDON_KEY"))
		strings_add(&keys, env_text("CORDON_KEY"));
	if (options->api_key && !keys.count)
		return error_set(err, ERR_INVALID, "--api-key: it needs keys, with commas between");
	json_set_number(rights, "max_sandboxes", options->max_sandboxes);
	for (size_t i = 0; i < keys.count; i++) {
		AUTO_JSON json_t *as_utf8 = json_string(keys.items[i]);
		AUTO_JSON json_t *tenant =
			json_pack("{s[s]}", "keys", key_hash(keys.items[i]).text);

		if (!as_utf8)
			return error_set(err, ERR_INVALID, "--api-key: a key is not UTF-8");
		json_object_update(tenant, rights);
		snprintf(name, sizeof(name), i ? "key-%zu" : "default", i + 1);
		json_object_set(tenants, name, tenant);
	}
	return keys.count ? json_object_set(policy, "tenants", tenants)
			  : json_object_set(policy, "keyless", rights);
}

static int add_server(json_t *policy, const struct options *options, struct error *err)
{
	const char *origins = options->cors_origins ?: options->tools ? "localhost" : NULL;

	json_object_set_new(policy, "tools_route", json_boolean(options->tools));
	set_list(policy, "origins", origins);
	json_set_text(policy, "api_prefix", options->api_prefix);
	return add_tenants(policy, options, err);
}

json_t *flags_policy(const struct options *options, unsigned command, struct error *err)
{
	struct runtime runtime;
	json_t *profile;

	if (flags_runtime(options, &runtime, err) < 0 ||
	    !(profile = make_profile(options, &runtime, command, err)))
		return NULL;

	AUTO_JSON json_t *policy =
		json_pack("{si s{so}}", "version", 1, "profiles", "default", profile);

	json_set_text(policy, "egress_proxy", options->egress_proxy);
	if (add_engines(policy, options, runtime.backend, err) < 0 ||
	    (command == CMD_SERVE && add_server(policy, options, err) < 0))
		return NULL;
	if (options->adjustments &&
	    json_object_update_recursive(policy, options->adjustments) < 0) {
		error_no_memory(err);
		return NULL;
	}
	return json_check_utf8("the flags", policy, err) < 0 ? NULL : json_incref(policy);
}

/* JSON is YAML, so the broker reads this as it would any policy. */
int flags_policy_write(const json_t *policy, struct error *err)
{
	AUTO_FD int fd = memfd_create("policy", MFD_CLOEXEC);

	if (fd < 0 || fchmod(fd, 0600) < 0 || json_dumpfd(policy, fd, JSON_COMPACT) < 0 ||
	    lseek(fd, 0, SEEK_SET) < 0)
		return error_sys(err, "write a policy");
	return fd_take(&fd);
}
