#include "broker/policy/check.h"

#include "broker/policy/load.h"
#include "broker/policy/profile.h"
#include "broker/policy/secrets.h"
#include "broker/policy/tenant.h"
#include "common/base/image.h"
#include "common/base/io.h"
#include "common/wire/scratch.h"

#define VARIABLES_MAX 256
/* The guest adds /workspace, and Docker's socket and settings. */
#define VM_MOUNTS_MAX (MOUNTS_MAX - 3)

/* Where to report a key, which may have been left out. */
static const struct node *at(const struct node *map, const char *key)
{
	return node_child(map, key) ?: map;
}

static bool is_repeated(const struct node *map, const char *key)
{
	size_t count = 0;

	for (const struct node *child = map->first; child; child = child->next)
		count += streq(child->key, key);
	return count > 1;
}

static void check_repeats(struct reader *reader, const struct node *node)
{
	for (const struct node *child = node->first; child; child = child->next) {
		const struct node *first =
			node->kind == NODE_MAP ? node_child(node, child->key) : child;

		if (first != child)
			reader_fail(reader, child, "repeated key, first set on line %zu",
				    first->line);
		check_repeats(reader, child);
	}
}

/* A restriction that a backend cannot apply is an error, never ignored. */
static void check_keys(struct reader *reader, const struct node *node, uint64_t backend)
{
	const struct node *named = node_child(node, "backend");

	for (const struct node *child = node->first; child; child = child->next) {
		uint64_t able = key_find(profile_keys, child->key)->backends;

		if (able && !(able >> backend & 1))
			reader_fail(reader, child, "the %s backend has no use for this key%s",
				    backend_names[backend],
				    backend_is_attached(backend)
					    ? ", since the place is someone else's"
				    : named ? ""
					    : "; for another, set `backend`");
		else if ((streq(child->key, "images") || streq(child->key, "target")) && named &&
			 strchr(named->text, ':'))
			reader_fail(reader, child, "`backend` has named one already");
	}
}

static bool is_reserved_path(const char *path)
{
	static const char *const trees[] = { "/proc", "/sys", "/dev", "/.cordon" };

	for (size_t i = 0; i < COUNT(trees); i++)
		if (path_is_within(path, trees[i]))
			return true;
	return streq(path, "/") || streq(path, "/etc") || streq(path, SANDBOX_TMP);
}

/* A user could swap anything below a directory of their own for a link, just as it is mounted. */
static bool marks_user_safely(const char *path)
{
	const char *mark = strstr(path, USER_MARK);

	return !mark || (mark != path + 1 && mark[-1] == '/' && streq(mark, USER_MARK));
}

static void check_mounts(struct reader *reader, struct mounts mounts)
{
	for (size_t i = 0; i < mounts.count; i++) {
		const struct mount *mount = &mounts.items[i];

		if (!marks_user_safely(mount->host) || !marks_user_safely(mount->path))
			reader_fail(reader, mount->node,
				    USER_MARK
				    " can only be a path's last part, as in /home/" USER_MARK
				    ", since a user can turn whatever is below it into a link");
		if (is_reserved_path(mount->path))
			reader_fail(reader, mount->node,
				    "%.200s is the sandbox's own; mount it at another path",
				    mount->path);
		if (i > 0 && streq(mount[-1].path, mount->path))
			reader_fail(reader, mount->node, "%.200s is mounted twice", mount->path);
	}
}

static void check_backend(struct reader *reader, const struct node *node,
			  const struct profile *profile)
{
	const char *name = backend_names[profile->backend];
	const struct runtime place = { (enum backend)profile->backend, profile->target };

	if (backend_has_images(profile->backend) && !profile->images.count)
		reader_fail(reader, node,
			    "the %s backend needs `images`; `backend: local` needs none", name);
	for (size_t i = 0; i < profile->languages.count; i++)
		if (profile->languages.items[i].image && !profile->images.count)
			reader_fail(reader, at(node, "languages"),
				    "the profile has no `images`, and so takes no image");
	if (profile->root == ROOT_WRITABLE && !profile->images.count)
		reader_fail(reader, at(node, "root"),
			    "only an image's root can be writable; give it --image, or in a policy "
			    "`images`");
	for (const char *const *key = (const char *[]){ "pull", "registry_auth", NULL }; *key;
	     key++)
		if (node_child(node, *key) && !profile->images.count)
			reader_fail(reader, at(node, *key),
				    "it is only for a profile with `images`");
	if (runtime_is_gvisor(profile->runtime) && user_is_root(&profile->user))
		reader_fail(reader, at(node, "user"),
			    "under gVisor, root could write its kernel's controls");
	if (!backend_is_attached(profile->backend) && profile->seccomp == SECCOMP_NONE)
		reader_fail(reader, at(node, "seccomp"),
			    "none is only for a container or an account that is someone else's");
	if (backend_is_attached(profile->backend) && !profile->target)
		reader_fail(reader, node, "the %s backend needs `target`", name);
	if (profile->target && runtime_check_target(&place, &reader->cause) < 0)
		reader_blame(reader, at(node, "target"));
	if (profile->tools & TOOLS_FOR_DOCKER && !profile->vm.has_docker)
		reader_fail(reader, at(node, "tools"),
			    "the docker_ tools need `backend: vm` and `docker: true`");
	if (profile->allow_unenforced >> LIMIT_NETWORK & 1 &&
	    profile->backend != BACKEND_KUBERNETES)
		reader_fail(reader, at(node, "allow_unenforced"),
			    "\"network\" is only for the kubernetes backend");
}

/* Why the profile's sandboxes cannot be made ahead of a request, or NULL. */
static const char *obstacle_to_pool(const struct profile *profile)
{
	if (backend_is_attached(profile->backend))
		return "the place is someone else's";
	if (profile->names_user)
		return "with " USER_MARK ", a sandbox depends on who asks for it";
	if (profile->images.count && image_is_pattern(profile->images.items[0]))
		return "the first of `images` has a star, so there is no default image";
	return NULL;
}

/* Why they cannot be reset, or NULL. */
static const char *obstacle_to_reuse(const struct profile *profile)
{
	if (backend_is_attached(profile->backend))
		return "the place is someone else's";
	if (profile->backend == BACKEND_VM)
		return "a reset cannot prove that a VM's disk is as it was";
	if (profile->backend == BACKEND_KUBERNETES)
		return "a reset cannot prove that a pod's network is as it was";
	if (runtime_is_gvisor(profile->runtime))
		return "gVisor does not show all that a reset has to check";
	if (user_is_root(&profile->user) || profile->root == ROOT_WRITABLE)
		return "root can change more of one than a reset restores";
	if (profile->scratch == SCRATCH_DISK)
		return "a reset cannot prove that `scratch: disk` is as it was";
	return NULL;
}

static void check_lifecycle(struct reader *reader, const struct node *node,
			    const struct profile *profile)
{
	if (profile->pool && obstacle_to_pool(profile))
		reader_fail(reader, at(node, "pool"), "no sandbox can be kept ready: %s",
			    obstacle_to_pool(profile));
	if (profile->reuse && obstacle_to_reuse(profile))
		reader_fail(reader, at(node, "reuse"), "no sandbox can be used again: %s",
			    obstacle_to_reuse(profile));
	if (!profile->reuse && node_child(node, "max_uses"))
		reader_fail(reader, at(node, "max_uses"), "it is only for `reuse: tenant`");
	if (profile->teardown == TEARDOWN_STOP && profile_obstacle_to_keeping(profile))
		reader_fail(reader, at(node, "teardown"), "no workspace can be kept: %s",
			    profile_obstacle_to_keeping(profile));
	if (profile->teardown != TEARDOWN_STOP && node_child(node, "retention"))
		reader_fail(reader, at(node, "retention"), "it is only for `teardown: stop`");
}

static void check_vm(struct reader *reader, const struct node *node, const struct profile *profile)
{
	const struct mounts *mounts = &profile->mounts;

	if (user_is_root(&profile->user))
		reader_fail(reader, at(node, "user"),
			    "QEMU runs as this user, and so it cannot be root; give the files to "
			    "another");
	if (mounts->count > VM_MOUNTS_MAX)
		reader_fail(reader, at(node, "mounts"), "%zu is over a VM's limit of %d",
			    mounts->count, VM_MOUNTS_MAX);
	/* Only the guest could put one over the other, and its root could look beneath. */
	for (size_t i = 0; i < mounts->count; i++)
		for (size_t outer = 0; outer < i; outer++)
			if (path_is_within(mounts->items[i].path, mounts->items[outer].path))
				reader_fail(reader, at(node, "mounts"),
					    "in a VM, %.200s cannot lie within another mount",
					    mounts->items[i].path);
	if (node_child(node, "preload") && !profile->vm.has_docker)
		reader_fail(reader, at(node, "preload"), "it is only for `docker: true`");
	for (size_t i = 0; i < profile->vm.preload.count; i++)
		if (image_is_pattern(profile->vm.preload.items[i]))
			reader_fail(reader, at(node, "preload"), "name each image, with no star");
	if (profile->vm.has_docker && profile->limits.memory < DOCKER_MEMORY_MIN)
		reader_fail(reader, at(node, "memory"), "`docker: true` needs 1g or more");
}

static void check_pod(struct reader *reader, const struct node *node, const struct profile *profile)
{
	if (!profile->pod.runner_image || image_is_pattern(profile->pod.runner_image))
		reader_fail(reader, at(node, "runner_image"),
			    "the kubernetes backend needs `runner_image`, with no star: the "
			    "name under which the nodes can get cordon-runner.tar");
	if (profile->mounts.count)
		reader_fail(reader, at(node, "mounts"),
			    "a pod cannot see the server's files; upload them instead");
	if (user_is_root(&profile->user))
		reader_fail(reader, at(node, "user"), "a restricted pod cannot run as root");
	if (profile->scratch == SCRATCH_DISK && !(profile->allow_unenforced >> LIMIT_DISK & 1))
		reader_fail(reader, at(node, "scratch"),
			    "nothing stops a pod's write to its node's disk, so this needs "
			    "`allow_unenforced: [disk]`");
}

static bool share_a_header(const struct secret *a, const struct secret *b)
{
	for (size_t i = 0; i < a->hosts.count; i++)
		if (strings_contain(b->hosts, a->hosts.items[i]))
			return strncasecmp(a->header, b->header, strcspn(a->header, ":") + 1) == 0;
	return false;
}

/* `tenant` may be NULL. */
static void check_headers(struct reader *reader, const struct node *node,
			  const struct tenant *tenant, const struct profile *profile)
{
	const struct secret *all[SECRETS_IN_FORCE_MAX];

	for (size_t i = secrets_in_force(tenant, profile, all); i-- > 0;)
		for (size_t j = 0; j < i; j++)
			if (share_a_header(all[i], all[j]))
				reader_fail(reader, at(node, "credentials"),
					    "%s and %s would both set one header for one host, in "
					    "profile %s",
					    all[j]->name, all[i]->name, profile->name);
}

static void check_secrets(struct reader *reader, const struct node *node,
			  const struct policy *policy, const struct profile *profile)
{
	check_headers(reader, node, NULL, profile);
	for (size_t i = 0; i < profile->env_allow.count; i++)
		if (policy_has_secret_in(policy, profile->env_allow.items[i]))
			reader_fail(reader, at(node, "env_allow"),
				    "%s holds a credential, which jobs must not get",
				    profile->env_allow.items[i]);
	for (const struct secret *each = profile->secrets.items;
	     each < profile->secrets.items + profile->secrets.count; each++)
		for (size_t i = 0; i < each->hosts.count; i++) {
			struct egress_rule rule = { 0 };

			if (egress_parse_rule(each->hosts.items[i], &rule, reader->arena,
					      &reader->cause) == 0 &&
			    !egress_covers(&profile->egress, &rule))
				reader_fail(reader, at(node, "credentials"),
					    "%s is for %s, which `egress` does not allow",
					    each->name, rule.text);
		}
}

static void check_profile(struct reader *reader, const struct node *node,
			  const struct policy *policy, const struct profile *profile)
{
	struct limits fitted = profile->limits;

	check_secrets(reader, node, policy, profile);
	check_keys(reader, node, profile->backend);
	check_mounts(reader, profile->mounts);
	check_backend(reader, node, profile);
	check_lifecycle(reader, node, profile);
	if (profile->backend == BACKEND_VM)
		check_vm(reader, node, profile);
	if (profile->backend == BACKEND_KUBERNETES)
		check_pod(reader, node, profile);
	if (profile->env.count + profile->env_allow.count > VARIABLES_MAX)
		reader_fail(reader, node, "env and env_allow are over the limit of %d names",
			    VARIABLES_MAX);
	if (profile->timeout_ms > profile->max_timeout_ms)
		reader_fail(reader, at(node, "timeout"), "%s is over max_timeout, %s",
			    QUANTITY(UNIT_MS, profile->timeout_ms),
			    QUANTITY(UNIT_MS, profile->max_timeout_ms));
	if (scratch_fit(&fitted, &reader->cause) < 0)
		reader_blame(reader, node);
}

static void check_tenant(struct reader *reader, const struct node *node,
			 const struct policy *policy, const struct tenant *tenant)
{
	const struct node *place = at(node, "profiles");

	if (!tenant->is_metrics_only && !tenant->profiles.count)
		reader_fail(reader, place, "`profiles` needs at least one profile");
	if (tenant->is_metrics_only && (tenant->is_admin || tenant->is_per_user || place != node))
		reader_fail(reader, at(node, "metrics_only"),
			    "such a tenant cannot have `admin`, `per_user` or `profiles`");
	for (size_t i = 0; policy->profile_count && i < tenant->profiles.count; i++) {
		const struct profile *profile = policy_profile(policy, tenant->profiles.items[i]);

		if (!profile)
			reader_fail(reader, place, "there is no profile \"%.64s\"%s",
				    tenant->profiles.items[i],
				    place == node ? "; give the tenant `profiles`" : "");
		else if (profile->names_user && !tenant->is_per_user)
			reader_fail(reader, place,
				    "profile %s has " USER_MARK ", so %s needs `per_user: true`",
				    profile->name, tenant->name);
		else if (tenant->secrets.count)
			check_headers(reader, node, tenant, profile);
	}
	if (keys_overlap(tenant->keys, tenant->retired_keys))
		reader_fail(reader, at(node, "retired_keys"),
			    "a key here is still in `keys`, where it would be accepted");
	if (tenant->is_per_user && tenant->keys.count)
		reader_fail(reader, at(node, "keys"),
			    "a key names no user, so a per_user tenant has only uids and groups");
	for (const struct tenant *other = policy->tenants; other < tenant; other++)
		if (tenants_share(tenant, other))
			reader_fail(reader, node, "shares a %s with %s",
				    tenants_share(tenant, other), other->name);
}

int policy_check_listen(const struct policy *policy, const char *text, struct error *err)
{
	struct address address;

	if (address_parse(text, &address, err) < 0)
		return -1;
	if (policy->is_keyless && !address_is_local(&address))
		return error_set(err, ERR_INVALID,
				 "%s is not loopback, and with no key anyone there could run "
				 "commands; set CORDON_KEY, or `tenants` in a policy",
				 text);
	return 0;
}

static void check_whole(struct reader *reader, const struct policy *policy)
{
	const struct node *root = policy->document, *node = at(root, "profiles")->first;

	check_repeats(reader, root);
	/* Otherwise what was read is not of the nodes that are found by name. */
	if (is_repeated(root, "profiles") || is_repeated(root, "tenants"))
		return;
	for (size_t i = 0; i < policy->profile_count; i++, node = node->next)
		check_profile(reader, node, policy, &policy->profiles[i]);
	if (!policy->version)
		reader_fail(reader, root, "`version: 1` is missing");
	if (!policy->profile_count)
		reader_fail(reader, root, "`profiles` is missing");
	if (!policy->is_keyless && node_child(root, "keyless"))
		reader_fail(reader, at(root, "keyless"), "it is for a policy with no tenants");
	node = at(root, "tenants")->first;
	for (size_t i = 0; !policy->is_keyless && i < policy->tenant_count; i++, node = node->next)
		check_tenant(reader, node, policy, &policy->tenants[i]);
	if (policy->listen.count == 0 || policy->listen.count > LISTENERS_MAX)
		reader_fail(reader, at(root, "listen"), "has %zu addresses, and needs 1 to %d",
			    policy->listen.count, LISTENERS_MAX);
	for (size_t i = 0; i < policy->listen.count; i++)
		if (policy_check_listen(policy, policy->listen.items[i], &reader->cause) < 0)
			reader_blame(reader, at(root, "listen"));
}

int policy_check(struct policy *policy, struct error *err)
{
	struct reader reader = { &policy->arena, policy->saved.source, err };

	check_whole(&reader, policy);
	return reader_is_sound(&reader) ? 0 : -1;
}

struct policy *policy_parse(struct slice yaml, const char *source, struct error *err)
{
	struct policy *policy = policy_read(yaml, source, NULL, err);

	if (policy && policy_check(policy, err) == 0)
		return policy;
	policy_release(policy);
	return NULL;
}

void policy_find_faults(struct slice yaml, const char *source, struct faults *faults)
{
	faults_find(faults, yaml, source, check_whole);
}
