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

/* Leaves the path empty if the variable is not set. */
static int socket_from(const char *variable, char path[static PATH_MAX], struct error *err)
{
	const char *host = getenv(variable) ?: "";

	*path = '\0';
	if (*host && !after_prefix(host, "unix://"))
		return error_set(err, ERR_INVALID,
				 "%s: the scheme \"%.*s\" is not supported, only unix://", variable,
				 (int)MIN(strcspn(host, ":"), 32), host);
	return path_format(path, "%s", after_prefix(host, "unix://") ?: "") < 0
		       ? error_sys(err, "%s", variable)
		       : 0;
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

static json_t *parse_mount(const char *flag, struct stat *status)
{
	char *parts = xasprintf("%s", flag), *last = strrchr(parts, ':'), host[PATH_MAX];
	bool writable = last && streq(last, ":rw");

	if (writable || (last && streq(last, ":ro")))
		*last = '\0';

	const char *source = strsep(&parts, ":"), *inside = parts;

	if (inside && (*inside != '/' || strchr(inside, ':')))
		fatal("--mount: \"%.200s\" is not HOST[:PATH][:rw], with an absolute PATH", flag);
	if (!realpath(source, host) || stat(host, status) < 0)
		fatal("--mount: %.800s: %m", source);

	/* As the user spelt it, so that --cwd and their own paths work even through a link. */
	const char *path = inside ?: path_is_clean(source) ? source : host;

	return json_pack("{ss ss sb}", "host", require_utf8("--mount", host), "path",
			 require_utf8("--mount", path), "writable", writable);
}

static bool find_host(const char *flag, char host[static PATH_MAX])
{
	return realpath(FORMAT("%.*s", (int)strcspn(flag, ":"), flag), host);
}

static bool is_mounted_by_flag(const struct options *options, const char *host_path)
{
	char host[PATH_MAX];

	for (size_t i = 0; i < options->mounts.count; i++)
		if (find_host(options->mounts.items[i], host) && path_is_within(host_path, host))
			return true;
	return false;
}

/*
 * The repository of a worktree or a submodule lies outside it, and comes with it read-only. A job
 * can rewrite a pointer, so only one that names this checkout in turn does. One around the checkout
 * would show its neighbours.
 */
static bool brings_repository(const struct options *options, const char *flag,
			      struct repository *repository)
{
	char host[PATH_MAX];

	return find_host(flag, host) && git_locate(host, repository) &&
	       repository->claim == CLAIMS_CHECKOUT && !path_is_within(host, repository->common) &&
	       !is_mounted_by_flag(options, repository->common);
}

bool flags_mount_covers(const struct options *options, const char *host_path)
{
	struct repository repository;

	for (size_t i = 0; i < options->mounts.count; i++)
		if (brings_repository(options, options->mounts.items[i], &repository) &&
		    path_is_within(host_path, repository.common))
			return true;
	return is_mounted_by_flag(options, host_path);
}

static void add_repositories(json_t *mounts, const struct options *options)
{
	struct strings added = { 0 };
	struct repository repository;

	for (size_t i = 0; i < options->mounts.count; i++) {
		if (!brings_repository(options, options->mounts.items[i], &repository) ||
		    strings_contain(added, repository.common))
			continue;
		strings_add(&added, xasprintf("%s", repository.common));
		json_array_append_new(mounts, json_pack("{ss}", "host", repository.common));
	}
}

/* Also sets `cwd` if the current directory is mounted, and under root chooses the jobs' user. */
static void add_mounts(json_t *profile, struct strings flags)
{
	json_t *mounts = json_array();
	AUTO_FREE char *here = getcwd(NULL, 0);
	bool has_writable_owner = false;

	for (size_t i = 0; i < flags.count; i++) {
		struct stat status;
		json_t *mount = allocated(parse_mount(flags.items[i], &status));
		const char *host = json_text_or(mount, "host", "");

		if (here && path_is_within(here, host))
			json_object_set_new(profile, "cwd",
					    json_sprintf("%s%s", json_text_or(mount, "path", ""),
							 here + strlen(host)));
		if (geteuid() == 0 && status.st_uid != 0 && !has_writable_owner) {
			json_set_text(profile, "user",
				      FORMAT("%u:%u", status.st_uid, status.st_gid));
			has_writable_owner = json_flag(mount, "writable");
		}
		json_array_append_new(mounts, mount);
	}
	json_object_set_new(profile, "mounts", mounts);
}

/* One that is there and refuses is not passed over, or its images and its rules would be too. */
static bool has_engine(void)
{
	char path[PATH_MAX];
	struct error reported_later;

	return env_text("DOCKER_HOST") || flags_engine_socket(path, &reported_later) < 0 ||
	       access(path, F_OK) == 0;
}

struct runtime flags_runtime(const struct options *options)
{
	const char *backend = options->tools_runtime ? "" : options->backend ?: "";
	const char *named = options->tools_runtime ?: options->backend;
	struct runtime runtime;
	struct error err;

	if (streq(backend, "kubernetes")) {
		if (!options->image || !options->runner_image)
			fatal("--backend=kubernetes needs --image and --runner-image");
		return (struct runtime){ BACKEND_KUBERNETES, options->image };
	}
	if (options->runner_image)
		fatal("--runner-image: it needs --backend=kubernetes");
	if (streq(backend, "local"))
		return (struct runtime){ BACKEND_LOCAL, options->image };
	if (!!options->image + !!options->backend + !!options->tools_runtime > 1)
		fatal("give only one of --image, --backend and --tools-runtime");
	if (options->image)
		return (struct runtime){ options->runtime || (!options->root && has_engine())
						 ? BACKEND_DOCKER
						 : BACKEND_LOCAL,
					 options->image };
	if (options->runtime && !named)
		fatal("--runtime: it is one of Docker's, so it needs --image");
	if (streq(backend, "vm") || (options->docker && !named))
		return (struct runtime){ BACKEND_VM };
	if (!named)
		return (struct runtime){ BACKEND_LOCAL };
	if (runtime_parse(named, &runtime, &err) < 0)
		fatal("%s; the forms are %slocal:IMAGE, docker:IMAGE, podman:IMAGE, "
		      "docker-container:ID, "
		      "podman-container:ID and ssh:TARGET",
		      err.message, options->backend ? "local, vm, kubernetes, " : "");
	return runtime;
}

static void add_backend(json_t *profile, const struct runtime *runtime)
{
	const char *config_dir = getenv("DOCKER_CONFIG");
	const char *logins = config_dir ? FORMAT("%s/config.json", config_dir)
					: FORMAT("%s/.docker/config.json", getenv("HOME") ?: "");
	char real[PATH_MAX];

	json_set_text(profile, "backend", backend_names[runtime->backend]);
	if (!runtime->target || backend_is_attached(runtime->backend)) {
		json_set_text(profile, "target", runtime->target);
		return;
	}
	json_set_list(profile, "images", (struct strings){ unconst(&runtime->target), 1 });
	if (runtime->backend != BACKEND_KUBERNETES && realpath(logins, real) &&
	    access(real, R_OK) == 0)
		json_set_text(profile, "registry_auth", real);
}

/* An engine's variable matters, and can be wrong, only if something may use that engine. */
static void add_engines(json_t *policy, const struct options *options, enum backend backend)
{
	bool may_use_any = options->allowed_runtimes.count;
	char path[PATH_MAX];
	struct error err;

	if (may_use_any || backend == BACKEND_DOCKER || backend == BACKEND_CONTAINER) {
		if (flags_engine_socket(path, &err) < 0)
			fatal("%s", err.message);
		json_set_text(policy, "docker_socket", path);
	}
	if (may_use_any || backend_is_podman(backend)) {
		if (socket_from("CONTAINER_HOST", path, &err) < 0)
			fatal("%s", err.message);
		json_set_text(policy, "podman_socket", *path ? path : NULL);
	}
}

/* `text` has commas between its items. NULL sets nothing. */
static void set_list(json_t *object, const char *key, const char *text)
{
	struct strings items = { 0 };

	if (!text)
		return;
	strings_add_list(&items, text);
	json_set_list(object, key, items);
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
	json_set_list(profile, "allow_unenforced", waived);
}

void flags_set_env(json_t *env, const char *flag)
{
	size_t length = strcspn(flag, "=");
	const char *name = require_utf8("env", xasprintf("%.*s", (int)length, flag));

	json_set_text(env, name, flag[length] ? flag + length + 1 : getenv(name));
}

void flags_advise_on_git(const struct options *options, const char *lead)
{
	char host[PATH_MAX], top[PATH_MAX], lender[PATH_MAX];
	struct repository repository;

	if (!options->mounts.count || !find_host(options->mounts.items[0], host) ||
	    !git_find_top(host, top) || !git_locate(top, &repository))
		return;
	if (!flags_mount_covers(options, repository.common))
		log_line(
			"%s: git will not work in the sandbox, since the repository is outside the "
			"mount; add --mount %s%s",
			lead, is_mounted_by_flag(options, top) ? repository.common : top,
			streq(strrchr(options->mounts.items[0], ':') ?: "", ":rw") ? ":rw" : "");
	else if (!is_mounted_by_flag(options, repository.common))
		log_line("%s: the repository is outside the mount, and comes with it read-only; to "
			 "commit, add --mount %s:rw",
			 lead, repository.common);
	if (git_find_lender(&repository, lender) && !flags_mount_covers(options, lender))
		log_line(
			"%s: the repository borrows objects from outside the mount; add --mount %s",
			lead, lender);
}

/* Git gets the name that it has in the first mount; or, if that is a file, anywhere. */
static json_t *make_env(const struct options *options)
{
	json_t *env = json_object();
	char host[PATH_MAX];

	if (options->mounts.count && find_host(options->mounts.items[0], host))
		git_add_identity(env, access(FORMAT("%s/.", host), F_OK) == 0 ? host : "/");
	return env;
}

/* What `run` puts in its one request, a server has to put in its profile. */
static void add_job_defaults(json_t *profile, const struct options *options)
{
	json_t *env = json_object_get(profile, "env");
	struct strings passed = { 0 };

	flags_advise_on_git(options, "warning");
	for (size_t i = 0; i < options->env.count; i++)
		if (strchr(options->env.items[i], '='))
			flags_set_env(env, options->env.items[i]);
		else
			strings_add(&passed, options->env.items[i]);
	json_set_list(profile, "env_allow", passed);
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

/* Returns its host. */
static const char *add_credential(json_t *credentials, const char *flag,
				  const struct options *options)
{
	size_t length = strcspn(require_utf8("credential", flag), "@=");
	const char *name = xasprintf("%.*s", (int)length, flag);

	/* The message does not quote it, since it may have the value. */
	if (flag[length] != '@')
		fatal("--credential: expected NAME@HOST, with the value in $NAME");
	for (size_t i = 0; i < options->env.count; i++)
		if (streq(options->env.items[i], name))
			fatal("--env %s would give jobs the value that --credential keeps from "
			      "them",
			      name);
	if (!json_object_get(credentials, name))
		json_object_set_new(credentials, name,
				    json_pack("{ss s[]}", "from_env", name, "hosts"));
	json_array_append_new(json_object_get(json_object_get(credentials, name), "hosts"),
			      json_string(flag + length + 1));
	return flag + length + 1;
}

/* A key that the backend lacks is passed on too, for the broker to refuse by name. */
static void add_settings(json_t *profile, const struct options *options)
{
	struct strings egress = { 0 };
	char image[PATH_MAX], roots[PATH_MAX];

	for (size_t i = 0; i < options->egress.count; i++)
		strings_add_list(&egress, options->egress.items[i]);
	if (options->credentials.count)
		json_object_set_new(profile, "credentials", json_object());
	for (size_t i = 0; i < options->credentials.count; i++)
		strings_add(&egress, add_credential(json_object_get(profile, "credentials"),
						    options->credentials.items[i], options));
	json_set_list(profile, "egress", egress);
	if (options->egress_ca && !realpath(options->egress_ca, roots))
		fatal("--egress-ca: %s: %m", options->egress_ca);
	json_set_text(profile, "egress_ca", options->egress_ca ? roots : NULL);
	json_set_text(profile, "ports", options->ports);
	if (options->docker)
		json_object_set_new(profile, "docker", json_true());
	if (options->vm_image && !realpath(options->vm_image, image))
		fatal("--vm-image: %s: %m", options->vm_image);
	json_set_text(profile, "vm_image", options->vm_image ? image : NULL);
	json_set_text(profile, "emulation", options->emulation);
	json_set_text(profile, "user", options->user);
	json_set_text(profile, "root", options->root);
	json_set_text(profile, "seccomp", options->seccomp);
	json_set_text(profile, "runtime", options->runtime);
	json_set_text(profile, "namespace", options->namespace);
	json_set_text(profile, "runner_image", options->runner_image);
}

static json_t *make_profile(const struct options *options, const struct runtime *runtime,
			    unsigned command)
{
	json_t *profile = command == CMD_RUN
				  ? json_pack("{ss ss ss ss}", "timeout", "none", "max_timeout",
					      "none", "max_lifetime", "none", "max_output", "16m")
				  : json_object();

	json_set_number(profile, "max_stream", 1024 * GIB);
	if (backend_is_attached(runtime->backend)) {
		add_asked_limits(profile, &options->limits);
	} else {
		add_limits(profile, options, runtime->backend);
		if (geteuid() != 0 && runtime->backend != BACKEND_KUBERNETES)
			json_set_text(profile, "user", FORMAT("%u:%u", geteuid(), getegid()));
	}
	add_backend(profile, runtime);
	if (options->mounts.count) {
		add_mounts(profile, options->mounts);
		add_repositories(json_object_get(profile, "mounts"), options);
	}
	json_object_set_new(profile, "env", make_env(options));
	add_settings(profile, options);
	if (command != CMD_RUN)
		add_job_defaults(profile, options);
	return profile;
}

static json_t *make_tenant(const struct options *options)
{
	/* No flag could raise max_rate. */
	json_t *tenant = json_pack("{ss}", "max_rate", "none");

	json_set_list(tenant, "runtimes", options->allowed_runtimes);
	json_set_number(tenant, "max_sandboxes", options->max_sandboxes);
	return tenant;
}

/* Each key is a tenant, so that those who hold different ones do not share a sandbox. */
static void add_tenants(json_t *policy, const struct options *options)
{
	json_t *tenants = json_object();
	struct strings keys = { 0 };

	if (options->api_key)
		strings_add_list(&keys, options->api_key);
	else if (env_text("CORDON_KEY"))
		strings_add(&keys, env_text("CORDON_KEY"));
	if (options->api_key && !keys.count)
		fatal("--api-key: it needs keys, with commas between");
	for (size_t i = 0; i < keys.count; i++) {
		json_t *tenant = make_tenant(options);

		/* require_utf8() would quote it. */
		if (!json_string(keys.items[i]))
			fatal("--api-key: a key is not UTF-8");
		set_list(tenant, "keys", key_hash(keys.items[i]).text);
		json_object_set_new(tenants, i ? FORMAT("key-%zu", i + 1) : "default", tenant);
	}
	if (keys.count)
		json_object_set_new(policy, "tenants", tenants);
	else
		json_object_set_new(policy, "keyless", make_tenant(options));
}

json_t *flags_policy(const struct options *options, unsigned command)
{
	const struct runtime runtime = flags_runtime(options);
	json_t *policy = json_pack("{si s{so}}", "version", 1, "profiles", "default",
				   make_profile(options, &runtime, command));

	json_set_text(policy, "egress_proxy", options->egress_proxy);
	add_engines(policy, options, runtime.backend);
	if (command == CMD_SERVE) {
		json_object_set_new(policy, "tools_route", json_boolean(options->tools));
		set_list(policy, "origins",
			 options->cors_origins
				 ?: options->tools ? "localhost"
						   : NULL);
		json_set_text(policy, "api_prefix", options->api_prefix);
		add_tenants(policy, options);
	}
	if (options->adjustments && json_object_update_recursive(policy, options->adjustments) < 0)
		fatal("out of memory");
	return policy;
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
