#include "broker/sandbox/plan.h"

#include <inttypes.h>
#include <sodium.h>

#include "broker/sandbox/sandbox.h"

static bool uid_is_taken(const struct plan *plan)
{
	const struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (&sandbox->plan != plan && sandbox->plan.uid == plan->uid)
			return true;
	return false;
}

/* The range's first uid is the supervisor's. A random start keeps servers that share it apart. */
static int take_uid(struct plan *plan, struct error *err)
{
	const struct uid_range *range = &broker.policy->uid_range;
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
	const struct profile *profile = plan->grant.profile;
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
static const struct profile *places_of(const struct grant *grant)
{
	static const struct profile none;

	return grant->is_clients_runtime ? &none : grant->profile;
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
	const struct profile *profile = places_of(&plan->grant);

	*launch = (struct launch){
		.backend = plan->grant.backend,
		.id = plan->id,
		.server_id = broker.server_id,
		.runner_path = broker.runner_path,
		.temporary_dir = broker.temporary_dir,
		.cgroup_parent = broker.cgroup_parent,
		.socket = plan_socket(plan->grant.profile, plan->grant.backend),
		.target = plan->grant.target,
		.ssh_config = broker.policy->ssh_config,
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
		const struct mount *mount = &profile->mounts.items[i];

		if (!add(&launch->mount_hosts, with_user(mount->host, plan, arena)) ||
		    !add(&launch->mount_paths, with_user(mount->path, plan, arena)))
			return error_no_memory(err);
		launch->writable_mounts |= (uint64_t)mount->writable << i;
	}
	return 0;
}

int plan_setup(const struct plan *plan, struct arena *arena, struct setup *setup, struct error *err)
{
	const struct profile *profile = places_of(&plan->grant);
	const char *usual_cwd = backend_is_attached(plan->grant.backend) ? "" : SANDBOX_WORKSPACE;

	*setup = (struct setup){ .version = PROTOCOL_VERSION,
				 .cwd = with_user(profile->cwd ?: usual_cwd, plan, arena),
				 .seccomp = plan->grant.profile->seccomp };
	if (!setup->cwd ||
	    !make_list(&setup->env, profile->env.count + profile->env_allow.count, arena) ||
	    !make_list(&setup->writable_mounts, profile->mounts.count, arena) ||
	    !make_list(&setup->read_only_mounts, profile->mounts.count, arena))
		return error_no_memory(err);

	/* They travel on the channel, so `docker inspect` and `ps` never show them. */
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
