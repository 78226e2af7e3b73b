#include "broker/policy/spec.h"

#include <inttypes.h>

#include "broker/policy/secrets.h"
#include "common/wire/schema.h"

/* Nothing in a cluster can give its files to another without changing their modes. */
static int restore_owner(struct spec *spec, const struct user *user, struct error *err)
{
	const struct start *start = spec->start;

	if (user->is_set && (user->uid != start->uid || user->gid != start->gid))
		return error_set(err, ERR_CONFLICT,
				 "user: the workspace's files belong to %" PRIu64 ":%" PRIu64
				 ", so its profile needs that `user`, or none",
				 start->uid, start->gid);
	spec->uid = start->uid;
	spec->gid = start->gid;
	return 0;
}

int spec_choose_user(struct spec *spec, struct uid_range *range, struct error *err)
{
	const struct profile *profile = spec->config.profile;
	const struct person *person = spec->person;
	const struct user callers = { .is_set = true, .uid = person->uid, .gid = person->gid };
	const struct user *user = profile->user.is_callers ? &callers : &profile->user;
	bool is_pod = spec->config.backend == BACKEND_KUBERNETES;

	if (decide_person(profile, person, err) < 0)
		return -1;
	if (is_pod && spec->config.keeps_workspace && spec->start->uid)
		return restore_owner(spec, user, err);
	if (backend_uses_namespaces(spec->config.backend) && geteuid() != 0) {
		spec->uid = geteuid();
		spec->gid = getegid();
		if (user->is_set && user->uid != spec->uid)
			return error_set(err, ERR_UNAVAILABLE,
					 "user: only root can run %s jobs as %" PRIu64
					 "; they would run as %" PRIu64,
					 backend_names[spec->config.backend], user->uid, spec->uid);
		return 0;
	}
	spec->uid = user->uid;
	spec->gid = user->gid;
	*range = is_pod ? spec->policy->pod_uid_range : spec->policy->uid_range;
	return !user->is_set && !backend_is_attached(spec->config.backend);
}

/* These three leave it to the arena to say that memory ran out. */
static struct strings make_list(size_t capacity, struct arena *arena)
{
	return (struct strings){ arena_alloc(arena, capacity, sizeof(char *)) };
}

static void add(struct strings *list, const char *item)
{
	if (list->items)
		list->items[list->count++] = item;
}

static const char *with_user(const char *path, const struct spec *spec, struct arena *arena)
{
	const char *mark = strstr(path, USER_MARK);

	return !mark ? path
		     : arena_printf(arena, "%.*s%s%s", (int)(mark - path), path, spec->person->name,
				    mark + strlen(USER_MARK));
}

/* A runtime that the client named gets the profile's rules for jobs, and none of its mounts. */
static const struct profile *mounts_from(const struct sandbox_config *config)
{
	static const struct profile none;

	return config->is_clients_runtime ? &none : config->profile;
}

const char *spec_socket(const struct policy *policy, const struct profile *profile,
			uint64_t backend)
{
	bool is_podman = backend_is_podman(backend);

	if (profile->socket && backend_is_podman(profile->backend) == is_podman)
		return profile->socket;
	return is_podman ? policy->podman_socket : policy->docker_socket;
}

static const char *home_of(const struct profile *profile)
{
	const char *home = strings_contain(profile->env_allow, "HOME") ? getenv("HOME") : NULL;

	for (size_t i = 0; !home && i < profile->env.count; i++)
		home = after_prefix(profile->env.items[i], "HOME=");
	return home ?: "";
}

int spec_launch(const struct spec *spec, struct arena *arena, struct launch *launch,
		struct error *err)
{
	const struct profile *profile = mounts_from(&spec->config);

	*launch = (struct launch){
		.backend = spec->config.backend,
		.id = spec->start->id,
		.server_id = spec->server->id,
		.runner_path = spec->server->runner_path,
		.temporary_dir = spec->server->temporary_dir,
		.state_dir = spec->server->state_dir,
		.workspaces_dir = spec->server->workspaces_dir,
		.workspace_id = spec->config.keeps_workspace ? spec->start->workspace_id : "",
		.home = home_of(profile),
		.cgroup_parent = spec->server->cgroup_parent,
		.socket = spec_socket(spec->policy, spec->config.profile, spec->config.backend),
		.target = spec->config.target,
		.ssh_config = spec->policy->ssh_config,
		.image = spec->config.image,
		.registry_auth = profile->registry_auth,
		.runtime = config_runtime(&spec->config),
		.may_pull = profile->pull == PULL_MISSING,
		.has_writable_root = profile->root == ROOT_WRITABLE,
		.may_be_spare = spec->start->may_be_spare && (profile->pool || profile->reuse),
		.has_user = profile->user.is_set,
		.uid = spec->uid,
		.gid = spec->gid,
		.limits = spec->config.limits,
		.mount_hosts = make_list(profile->mounts.count, arena),
		.mount_paths = make_list(profile->mounts.count, arena),
		.layers = spec->start->layers,
		.vm = profile->vm,
		.pod = profile->pod,
	};
	launch->vm.waived = spec->config.waived;
	for (size_t i = 0; i < profile->mounts.count; i++) {
		const struct mount *mount = &profile->mounts.items[i];

		add(&launch->mount_hosts, with_user(mount->host, spec, arena));
		add(&launch->mount_paths, with_user(mount->path, spec, arena));
		launch->writable_mounts |= (uint64_t)mount->writable << i;
	}
	return arena->has_failed ? error_no_memory(err) : 0;
}

#define PASSED_THROUGH_MAX 256

/* For `env_allow: ["*"]`. The rest are an engine's, hold our keys, or name the host's places. */
static bool passes_through(const char *variable)
{
	static const char *const held_back[] = { "DOCKER_",        "COMPOSE_",    "CORDON_",
						 "LLAMA_API_KEY=", "KUBECONFIG=", "KUBERNETES_",
						 "PATH=",          "HOME=",       "TMPDIR=" };

	for (size_t i = 0; i < COUNT(held_back); i++)
		if (after_prefix(variable, held_back[i]))
			return false;
	return *variable != '=' && strchr(variable, '=');
}

static int pass_through(const struct policy *policy, struct strings *env, struct error *err)
{
	size_t count = 0;

	for (char **variable = environ; *variable; variable++) {
		if (!passes_through(*variable) || policy_has_secret_in(policy, *variable))
			continue;
		if (++count > PASSED_THROUGH_MAX)
			return error_set(err, ERR_UNAVAILABLE,
					 "env_allow: the server has over %d variables to pass",
					 PASSED_THROUGH_MAX);
		add(env, *variable);
	}
	return 0;
}

int spec_setup(const struct spec *spec, struct arena *arena, struct setup *setup, struct error *err)
{
	const struct profile *profile = mounts_from(&spec->config);
	const char *usual_cwd = backend_is_attached(spec->config.backend) ? "" : SANDBOX_WORKSPACE;
	size_t env_max = profile->env.count + profile->env_allow.count + PASSED_THROUGH_MAX;

	*setup = (struct setup){ .fingerprint = arena_printf(arena, "%s", LASTING_FINGERPRINT),
				 .env = make_list(env_max, arena),
				 .writable_mounts = make_list(profile->mounts.count + 2, arena),
				 .read_only_mounts = make_list(profile->mounts.count, arena),
				 .cwd = with_user(profile->cwd ?: usual_cwd, spec, arena),
				 .seccomp = spec->config.profile->seccomp,
				 .has_proxy = profile->egress.count || profile->vm.has_docker,
				 .is_in_vm = spec->config.backend == BACKEND_VM,
				 .is_in_gvisor = runtime_is_gvisor(config_runtime(&spec->config)),
				 .has_docker = profile->vm.has_docker,
				 .has_time = !*spec->start->tenant,
				 .is_in_pod = spec->config.backend == BACKEND_KUBERNETES,
				 .has_any_socket = profile->loopback == LOOPBACK_ANY,
				 .may_have_network = spec->config.waived >> LIMIT_NETWORK & 1,
				 .has_user_namespace = spec->config.backend == BACKEND_LOCAL &&
						       profile->root == ROOT_READ_ONLY,
				 .has_writable_root = profile->root == ROOT_WRITABLE,
				 .has_snapshot = spec->start->has_snapshot,
				 .has_layers = spec->start->layers.count,
				 .home = home_of(profile),
				 .limits = spec->config.limits,
				 .may_be_reset = spec->start->may_be_spare && profile->reuse };
	if (setup->has_docker) {
		add(&setup->writable_mounts, SANDBOX_DOCKER_SOCKET);
		add(&setup->writable_mounts, SANDBOX_DOCKER_CONFIG);
	}

	/* They travel on the channel, so `docker inspect` and `ps` never show them. */
	if (strings_contain(profile->env_allow, "*") &&
	    pass_through(spec->policy, &setup->env, err) < 0)
		return -1;
	for (size_t i = 0; i < profile->env.count; i++)
		add(&setup->env, profile->env.items[i]);
	for (size_t i = 0; i < profile->env_allow.count; i++) {
		const char *name = profile->env_allow.items[i], *value = getenv(name);

		if (value)
			add(&setup->env, arena_printf(arena, "%s=%s", name, value));
	}
	for (size_t i = 0; i < profile->mounts.count; i++) {
		const struct mount *mount = &profile->mounts.items[i];

		add(mount->writable ? &setup->writable_mounts : &setup->read_only_mounts,
		    with_user(mount->path, spec, arena));
	}
	return arena->has_failed ? error_no_memory(err) : 0;
}
