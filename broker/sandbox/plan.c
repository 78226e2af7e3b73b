#include "broker/sandbox/plan.h"

#include <inttypes.h>
#include <sodium.h>

#include "broker/sandbox/sandbox.h"

static bool uid_is_taken(uint64_t uid)
{
	const struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->plan.uid == uid)
			return true;
	return false;
}

/* The range's first uid is the supervisor's. A random start keeps servers that share it apart. */
static int take_uid(struct plan *plan, struct error *err)
{
	const struct uid_range *range = &broker.policy.uid_range;
	uint64_t count = range->last - range->first, start = randombytes_uniform((uint32_t)count);

	for (uint64_t i = 0; i < count; i++) {
		plan->uid = plan->gid = range->first + 1 + (start + i) % count;
		if (!uid_is_taken(plan->uid))
			return 0;
	}
	return error_set(err, ERR_UNAVAILABLE, "uid_range: all %" PRIu64 " are in use", count);
}

int plan_choose_user(struct plan *plan, struct error *err)
{
	const struct profile *profile = plan->grant.profile;
	const struct user *user = &profile->user;

	if (plan->grant.backend == BACKEND_LOCAL && geteuid() != 0) {
		plan->uid = geteuid();
		plan->gid = getegid();
		if (user->is_set && user->uid != plan->uid)
			return error_set(err, ERR_UNAVAILABLE,
					 "user: only root can run local jobs as %" PRIu64
					 "; they would run as %" PRIu64,
					 user->uid, plan->uid);
		return 0;
	}
	plan->uid = user->uid;
	plan->gid = user->gid;
	return user->is_set || backend_is_attached(plan->grant.backend) ? 0 : take_uid(plan, err);
}

static bool make_list(struct strings *list, size_t capacity, struct arena *arena)
{
	*list = (struct strings){ arena_alloc(arena, capacity, sizeof(*list->items)), 0 };
	return list->items;
}

static void add(struct strings *list, const char *item)
{
	list->items[list->count++] = item;
}

/* A runtime that the client named gets the profile's rules for jobs, and none of its places. */
static const struct profile *places_of(const struct grant *grant)
{
	static const struct profile none;

	return grant->is_clients_runtime ? &none : grant->profile;
}

static const char *socket_of(const struct grant *grant)
{
	const struct profile *profile = grant->profile;
	bool is_podman = backend_is_podman(grant->backend);

	if (profile->socket && backend_is_podman(profile->backend) == is_podman)
		return profile->socket;
	return is_podman ? broker.policy.podman_socket : broker.policy.docker_socket;
}

int plan_launch(const struct plan *plan, struct arena *arena, struct launch *launch,
		struct error *err)
{
	const struct profile *profile = places_of(&plan->grant);

	*launch = (struct launch){
		.backend = plan->grant.backend,
		.id = plan->id,
		.server_id = broker.server_id,
		.runner_path = broker.runner_path,
		.temporary_dir = broker.temporary_dir,
		.cgroup_parent = broker.cgroup_parent,
		.socket = socket_of(&plan->grant),
		.target = plan->grant.target,
		.ssh_config = broker.policy.ssh_config,
		.image = plan->grant.image,
		.registry_auth = profile->registry_auth,
		.may_pull = profile->pull == PULL_MISSING,
		.has_user = profile->user.is_set,
		.uid = plan->uid,
		.gid = plan->gid,
		.limits = plan->grant.limits,
	};
	if (!make_list(&launch->mount_hosts, profile->mounts.count, arena) ||
	    !make_list(&launch->mount_paths, profile->mounts.count, arena))
		return error_no_memory(err);
	for (size_t i = 0; i < profile->mounts.count; i++) {
		add(&launch->mount_hosts, profile->mounts.items[i].host);
		add(&launch->mount_paths, profile->mounts.items[i].path);
		launch->writable_mounts |= (uint64_t)profile->mounts.items[i].writable << i;
	}
	return 0;
}

int plan_setup(const struct plan *plan, struct arena *arena, struct setup *setup, struct error *err)
{
	const struct profile *profile = places_of(&plan->grant);
	const char *usual_cwd = backend_is_attached(plan->grant.backend) ? "" : SANDBOX_WORKSPACE;

	*setup = (struct setup){ .version = PROTOCOL_VERSION,
				 .cwd = profile->cwd ?: usual_cwd,
				 .seccomp = plan->grant.profile->seccomp };
	if (!make_list(&setup->env, profile->env.count + profile->env_allow.count, arena) ||
	    !make_list(&setup->writable_mounts, profile->mounts.count, arena) ||
	    !make_list(&setup->read_only_mounts, profile->mounts.count, arena))
		return error_no_memory(err);

	/* They travel on the channel, so `docker inspect` and `ps` never show them. */
	for (size_t i = 0; i < profile->env.count; i++)
		add(&setup->env, profile->env.items[i]);
	for (size_t i = 0; i < profile->env_allow.count; i++) {
		const char *name = profile->env_allow.items[i], *value = getenv(name);
		const char *assignment = value ? arena_printf(arena, "%s=%s", name, value) : NULL;

		if (value && !assignment)
			return error_no_memory(err);
		if (value)
			add(&setup->env, assignment);
	}
	for (size_t i = 0; i < profile->mounts.count; i++) {
		const struct mount *mount = &profile->mounts.items[i];

		add(mount->writable ? &setup->writable_mounts : &setup->read_only_mounts,
		    mount->path);
	}
	return 0;
}
