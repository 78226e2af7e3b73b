#include "cli/flags_policy.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "cli/client.h"
#include "cli/git.h"
#include "cli/key.h"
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

static int add_backend(json_t *profile, const struct runtime *runtime, struct error *err)
{
	const char *config_dir = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
	char path[PATH_MAX], real[PATH_MAX];

	json_object_set_new(profile, "backend", json_string(backend_names[runtime->backend]));
	if (!backend_has_images(runtime->backend))
		return client_set_text(profile, "target", runtime->target, err);
	if (json_object_set_new(profile, "images", json_pack("[s]", runtime->target)) < 0)
		return error_set(err, ERR_INVALID, "the image's name is not UTF-8");
	if (runtime->backend == BACKEND_KUBERNETES)
		return 0;
	if (path_format(path, "%s%s/config.json", config_dir ?: home ?: "", config_dir ? "" : "/.docker") == 0 && realpath(path, real) && access(real, R_OK) == 0)
		return client_set_text(profile, "registry_auth", real, err);
	return 0;
}

/* An engine's variable matters, and can be wrong, only if something may use that engine. */
static int add_engines(json_t *policy, const struct options *options, enum backend backend,
		       struct error *err)
{
	bool may_use_any = options->allowed_runtimes.count;
	char path[PATH_MAX];

	if ((may_use_any || backend == BACKEND_DOCKER || backend == BACKEND_CONTAINER) &&
	    (flags_engine_socket(path, err) < 0 ||
	     client_set_text(policy, "docker_socket", path, err) < 0))
		return -1;
	if (!may_use_any && !backend_is_podman(backend))
		return 0;
	return socket_from("CONTAINER_HOST", path, err) < 0
		       ? -1
		       : client_set_text(policy, "podman_socket", *path ? path : NULL, err);
}

/* `list` has commas between its items. NULL if one is not UTF-8. */
static json_t *split_list(const char *list)
{
	AUTO_JSON json_t *items = json_array();

	for (size_t length; *(list += strspn(list, ", ")); list += length)
		if (json_array_append_new(items, json_stringn(list, length = strcspn(list, ", "))) <
		    0)
			return NULL;
	return json_incref(items);
}

static int set_list(json_t *object, const char *key, const char *list, struct error *err)
{
	if (list && json_object_set_new(object, key, split_list(list)) < 0)
		return error_set(err, ERR_INVALID, "%s: it is not UTF-8", key);
	return 0;
}

/* An attached backend has no limits. Any that were asked for are passed on, to be refused. */
static void add_asked_limits(json_t *profile, const struct limits *asked)
{
	client_set_number(profile, "memory", asked->memory);
	client_set_number(profile, "cpus", asked->millicpus ? 1 : 0);
	client_set_number(profile, "pids", asked->pids);
	client_set_number(profile, "disk", asked->disk);
}

/*
 * The defaults are those of policy/laptop.yaml. A limit that was asked for is never waived, but an
 * ordinary user may have no cgroup to be had, and the runner then holds `memory` itself.
 */
static void add_limits(json_t *profile, const struct options *options, enum backend backend)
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

	if (!asked->memory || (backend == BACKEND_LOCAL && geteuid() != 0)) {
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
static int add_job_defaults(json_t *profile, const struct options *options, struct error *err)
{
	AUTO_JSON json_t *env = json_object();
	AUTO_JSON json_t *passed = json_array();
	char name[PATH_MAX];

	if (options->mounts.count)
		prepare_git(profile, env, options);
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
	json_object_set_new(profile, "idle",
			    json_string(QUANTITY(UNIT_MS, options->idle_ms ?: HOUR_MS)));
	client_set_number(profile, "max_output", options->max_output);
	if (options->tools_runtime)
		json_object_set_new(profile, "pinned", json_true());
	return set_list(profile, "tools", options->tools, err) < 0
		       ? -1
		       : client_set_text(profile, "cwd", options->cwd, err);
}

static int add_network(json_t *profile, const struct options *options, struct error *err)
{
	AUTO_JSON json_t *rules = json_array();

	for (size_t i = 0; i < options->egress.count; i++) {
		AUTO_JSON json_t *more = split_list(options->egress.items[i]);

		if (json_array_extend(rules, more) < 0)
			return error_set(err, ERR_INVALID, "--egress: it is not UTF-8");
	}
	json_object_set(profile, "egress", rules);
	return client_set_text(profile, "ports", options->ports, err);
}

/* On another backend these are passed on too, to be refused by name. */
static int add_vm(json_t *profile, const struct options *options, struct error *err)
{
	char image[PATH_MAX];

	if (options->docker)
		json_object_set_new(profile, "docker", json_true());
	if (options->vm_image && !realpath(options->vm_image, image))
		return error_sys(err, "--vm-image: %s", options->vm_image);
	if (client_set_text(profile, "vm_image", options->vm_image ? image : NULL, err) < 0)
		return -1;
	return client_set_text(profile, "emulation", options->emulation, err);
}

static json_t *make_profile(const struct options *options, const struct runtime *runtime,
			    unsigned command, struct error *err)
{
	AUTO_JSON json_t *profile =
		command == CMD_RUN ? json_pack("{ss ss ss ss}", "timeout", "none", "max_timeout",
					       "none", "max_lifetime", "none", "max_output", "16m")
				   : json_object();

	client_set_number(profile, "max_stream", 1024 * GIB);
	if (backend_is_attached(runtime->backend)) {
		add_asked_limits(profile, &options->limits);
	} else {
		add_limits(profile, options, runtime->backend);
		if (geteuid() != 0 && runtime->backend != BACKEND_KUBERNETES)
			json_object_set_new(profile, "user",
					    json_sprintf("%u:%u", geteuid(), getegid()));
	}
	if (add_backend(profile, runtime, err) < 0 || add_mounts(profile, options, err) < 0 ||
	    add_network(profile, options, err) < 0 || add_vm(profile, options, err) < 0 ||
	    client_set_text(profile, "user", options->user, err) < 0 ||
	    client_set_text(profile, "seccomp", options->seccomp, err) < 0 ||
	    client_set_text(profile, "runtime", options->runtime, err) < 0 ||
	    client_set_text(profile, "namespace", options->namespace, err) < 0 ||
	    client_set_text(profile, "runner_image", options->runner_image, err) < 0 ||
	    (command != CMD_RUN && add_job_defaults(profile, options, err) < 0))
		return NULL;
	return json_incref(profile);
}

/* Each key is a tenant, so that those who hold different ones do not share a sandbox. */
static int add_tenants(json_t *policy, const struct options *options, struct error *err)
{
	const char *own_key = getenv("CORDON_KEY");
	AUTO_JSON json_t *keys = options->api_key
					 ? split_list(options->api_key)
					 : json_pack("[s*]", own_key && *own_key ? own_key : NULL);
	AUTO_JSON json_t *rights = json_pack("{s[]}", "runtimes");
	AUTO_JSON json_t *tenants = json_object();
	char name[32];
	json_t *key;
	size_t index;

	if (!keys || (options->api_key && !json_array_size(keys)))
		return error_set(err, ERR_INVALID,
				 "--api-key: it needs keys in UTF-8, with commas between");
	for (size_t i = 0; i < options->allowed_runtimes.count; i++)
		if (json_array_append_new(json_object_get(rights, "runtimes"),
					  json_string(options->allowed_runtimes.items[i])) < 0)
			return error_set(err, ERR_INVALID, "--allow-runtime: it is not UTF-8");
	client_set_number(rights, "max_sandboxes", options->max_sandboxes);
	/* No flag could raise it. */
	json_object_set_new(rights, "max_rate", json_string("none"));
	json_array_foreach(keys, index, key) {
		json_t *tenant = json_pack("{s[s]}", "keys", key_hash(json_string_value(key)).text);

		json_object_update(tenant, rights);
		snprintf(name, sizeof(name), index ? "key-%zu" : "default", index + 1);
		json_object_set_new(tenants, name, tenant);
	}
	return json_array_size(keys) ? json_object_set(policy, "tenants", tenants)
				     : json_object_set(policy, "keyless", rights);
}

static int add_server(json_t *policy, const struct options *options, struct error *err)
{
	const char *origins = options->cors_origins ?: options->tools ? "localhost" : NULL;

	json_object_set_new(policy, "tools_route", json_boolean(options->tools));
	if (set_list(policy, "origins", origins, err) < 0 ||
	    client_set_text(policy, "api_prefix", options->api_prefix, err) < 0)
		return -1;
	return add_tenants(policy, options, err);
}

/* JSON is YAML, so the broker reads this as it would any policy. */
int flags_policy_open(const struct options *options, unsigned command, struct error *err)
{
	struct runtime runtime;
	json_t *profile = flags_runtime(options, &runtime, err) < 0
				  ? NULL
				  : make_profile(options, &runtime, command, err);

	if (!profile)
		return -1;

	AUTO_JSON json_t *policy =
		json_pack("{si s{so}}", "version", 1, "profiles", "default", profile);
	AUTO_FD int fd = memfd_create("policy", MFD_CLOEXEC);

	if (add_engines(policy, options, runtime.backend, err) < 0 ||
	    client_set_text(policy, "egress_proxy", options->egress_proxy, err) < 0 ||
	    (command == CMD_SERVE && add_server(policy, options, err) < 0))
		return -1;
	if (options->adjustments && json_object_update_recursive(policy, options->adjustments) < 0)
		return error_no_memory(err);
	if (fd < 0 || json_dumpfd(policy, fd, JSON_COMPACT) < 0 || lseek(fd, 0, SEEK_SET) < 0)
		return error_sys(err, "write a policy for the flags");
	return fd_take(&fd);
}
