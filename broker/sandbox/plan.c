#include "broker/sandbox/plan.h"

#include <inttypes.h>
#include <sodium.h>

#include "broker/policy/storage.h"
#include "broker/sandbox/sandbox.h"
#include "broker/workspace/store.h"

static bool uid_is_taken(const struct plan *plan)
{
	const struct sandbox *sandbox;
	const struct workspace *workspace;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (&sandbox->plan != plan && sandbox->plan.uid == plan->uid)
			return true;
	TAILQ_FOREACH(workspace, &workspaces, entry)
		if (workspace->record.uid == plan->uid)
			return true;
	return false;
}

/* The range's first uid is the supervisor's. A random start keeps servers that share it apart. */
static int take_uid(struct plan *plan, struct error *err)
{
	const struct uid_range *range = plan->config.backend == BACKEND_KUBERNETES
						? &broker.policy->pod_uid_range
						: &broker.policy->uid_range;
	uint64_t count = range->last - range->first, start = randombytes_uniform((uint32_t)count);

	for (uint64_t i = 0; i < count; i++) {
		plan->uid = plan->gid = range->first + 1 + (start + i) % count;
		if (!uid_is_taken(plan))
			return 0;
	}
	return error_set(err, ERR_UNAVAILABLE, "uid_range: all %" PRIu64 " are in use", count);
}

int plan_choose_user(struct plan *plan, struct error *err)
{
	const struct profile *profile = plan->config.profile;
	const struct person *person = plan->person;
	const struct user callers = { .is_set = true, .uid = person->uid, .gid = person->gid };
	const struct user *user = profile->user.is_callers ? &callers : &profile->user;

	if (profile->names_user && !*person->name)
		return error_set(err, ERR_DENIED,
				 "profile %s has " USER_MARK ", and uid %" PRIu32
				 " has no name that is " NAME_RULE,
				 profile->name, person->uid);
	if (profile->user.is_callers && (person->uid == 0 || person->gid == 0))
		return error_set(err, ERR_DENIED,
				 "profile %s runs jobs as their caller, but never as root or in "
				 "its group; call as an ordinary user",
				 profile->name);
	if (backend_uses_bubblewrap(plan->config.backend) && geteuid() != 0) {
		plan->uid = geteuid();
		plan->gid = getegid();
		if (user->is_set && user->uid != plan->uid)
			return error_set(err, ERR_UNAVAILABLE,
					 "user: only root can run %s jobs as %" PRIu64
					 "; they would run as %" PRIu64,
					 backend_names[plan->config.backend], user->uid, plan->uid);
		return 0;
	}
	plan->uid = user->uid;
	plan->gid = user->gid;
	return user->is_set || backend_is_attached(plan->config.backend) ? 0 : take_uid(plan, err);
}

static bool make_list(struct strings *list, size_t capacity, struct arena *arena)
{
	*list = (struct strings){ arena_alloc(arena, capacity, sizeof(*list->items)), 0 };
	return list->items;
}

static bool add(struct strings *list, const char *item)
{
	list->items[list->count++] = item;
	return item;
}

/* NULL only if memory ran out. */
static const char *with_user(const char *path, const struct plan *plan, struct arena *arena)
{
	const char *mark = strstr(path, USER_MARK);

	return !mark ? path
		     : arena_printf(arena, "%.*s%s%s", (int)(mark - path), path, plan->person->name,
				    mark + strlen(USER_MARK));
}

/* A runtime that the client named gets the profile's rules for jobs, and none of its places. */
static const struct profile *places_of(const struct sandbox_config *config)
{
	static const struct profile none;

	return config->is_clients_runtime ? &none : config->profile;
}

const char *plan_socket(const struct profile *profile, uint64_t backend)
{
	bool is_podman = backend_is_podman(backend);

	if (profile->socket && backend_is_podman(profile->backend) == is_podman)
		return profile->socket;
	return is_podman ? broker.policy->podman_socket : broker.policy->docker_socket;
}

int plan_launch(const struct plan *plan, struct arena *arena, struct launch *launch,
		struct error *err)
{
	const struct profile *profile = places_of(&plan->config);

	*launch = (struct launch){
		.backend = plan->config.backend,
		.id = *plan->instance ? plan->instance : plan->id,
		.server_id = broker.server_id,
		.runner_path = broker.runner_path,
		.temporary_dir = broker.temporary_dir,
		.workspaces_dir = broker.workspaces_dir,
		.workspace_id = plan->config.keeps_workspace ? plan->id : "",
		.cgroup_parent = broker.cgroup_parent,
		.socket = plan_socket(plan->config.profile, plan->config.backend),
		.target = plan->config.target,
		.ssh_config = broker.policy->ssh_config,
		.image = plan->config.image,
		.registry_auth = profile->registry_auth,
		.runtime = plan_runtime(plan),
		.may_pull = profile->pull == PULL_MISSING,
		.may_be_spare = plan->may_be_spare,
		.has_user = profile->user.is_set,
		.uid = plan->uid,
		.gid = plan->gid,
		.limits = plan->config.limits,
		.vm = profile->vm,
		.pod = profile->pod,
	};
	launch->vm.waived = plan->config.waived;
	if (!make_list(&launch->mount_hosts, profile->mounts.count, arena) ||
	    !make_list(&launch->mount_paths, profile->mounts.count, arena))
		return error_no_memory(err);
	for (size_t i = 0; i < profile->mounts.count; i++) {
		const struct mount *mount = &profile->mounts.items[i];

		if (!add(&launch->mount_hosts, with_user(mount->host, plan, arena)) ||
		    !add(&launch->mount_paths, with_user(mount->path, plan, arena)))
			return error_no_memory(err);
		launch->writable_mounts |= (uint64_t)mount->writable << i;
	}
	return 0;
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

static int pass_through(struct strings *env, struct error *err)
{
	size_t count = 0;

	for (char **variable = environ; *variable; variable++) {
		if (!passes_through(*variable))
			continue;
		if (++count > PASSED_THROUGH_MAX)
			return error_set(err, ERR_UNAVAILABLE,
					 "env_allow: the server has over %d variables to pass",
					 PASSED_THROUGH_MAX);
		add(env, *variable);
	}
	return 0;
}

int plan_setup(const struct plan *plan, struct arena *arena, struct setup *setup, struct error *err)
{
	const struct profile *profile = places_of(&plan->config);
	const char *usual_cwd = backend_is_attached(plan->config.backend) ? "" : SANDBOX_WORKSPACE;
	bool passes_all = strings_contain(profile->env_allow, "*");

	*setup = (struct setup){ .version = PROTOCOL_VERSION,
				 .cwd = with_user(profile->cwd ?: usual_cwd, plan, arena),
				 .seccomp = plan->config.profile->seccomp,
				 .has_proxy = profile->egress.count || profile->vm.has_docker,
				 .is_in_vm = plan->config.backend == BACKEND_VM,
				 .is_in_gvisor = runtime_is_gvisor(plan_runtime(plan)),
				 .has_docker = profile->vm.has_docker,
				 .is_in_pod = plan->config.backend == BACKEND_KUBERNETES,
				 .has_any_socket = profile->loopback == LOOPBACK_ANY,
				 .may_have_network = plan->config.waived >> LIMIT_NETWORK & 1,
				 .has_user_namespace = plan->config.backend == BACKEND_LOCAL,
				 .memory = plan->config.limits.memory,
				 .pids = plan->config.limits.pids,
				 .open_files = plan->config.limits.open_files,
				 .on_disk = plan->config.limits.on_disk,
				 .may_be_reset = plan->may_be_spare && profile->reuse };
	if (!setup->cwd ||
	    !make_list(&setup->env,
		       profile->env.count + profile->env_allow.count +
			       (passes_all ? PASSED_THROUGH_MAX : 0),
		       arena) ||
	    !make_list(&setup->writable_mounts, profile->mounts.count + 2, arena) ||
	    !make_list(&setup->read_only_mounts, profile->mounts.count, arena))
		return error_no_memory(err);

	if (storage_mounts_workspace(profile))
		setup->on_disk &= ~(uint64_t)ON_DISK_WORKSPACE;
	if (setup->has_docker) {
		add(&setup->writable_mounts, SANDBOX_DOCKER_SOCKET);
		add(&setup->writable_mounts, SANDBOX_DOCKER_CONFIG);
	}

	/* They travel on the channel, so `docker inspect` and `ps` never show them. */
	if (passes_all && pass_through(&setup->env, err) < 0)
		return -1;
	for (size_t i = 0; i < profile->env.count; i++)
		add(&setup->env, profile->env.items[i]);
	for (size_t i = 0; i < profile->env_allow.count; i++) {
		const char *name = profile->env_allow.items[i], *value = getenv(name);

		if (value && !add(&setup->env, arena_printf(arena, "%s=%s", name, value)))
			return error_no_memory(err);
	}
	for (size_t i = 0; i < profile->mounts.count; i++) {
		const struct mount *mount = &profile->mounts.items[i];

		if (!add(mount->writable ? &setup->writable_mounts : &setup->read_only_mounts,
			 with_user(mount->path, plan, arena)))
			return error_no_memory(err);
	}
	return 0;
}
