#include "broker/policy/profile.h"

#include <stddef.h>
#include <stdio.h>

#include "broker/policy/egress.h"
#include "broker/policy/pod.h"
#include "broker/policy/storage.h"
#include "broker/policy/tenant.h"
#include "broker/policy/vm.h"
#include "common/base/image.h"
#include "common/base/text.h"
#include "common/wire/scratch.h"

#define VARIABLES_MAX 256
#define POOL_MAX 256

static int check_image(const char **text, struct arena *arena, struct error *err)
{
	char normal[IMAGE_NAME_MAX];

	if (image_normalize_pattern(*text, normal, err) < 0)
		return -1;
	*text = arena_text(arena, normal, strlen(normal));
	return *text ? 0 : error_no_memory(err);
}

/* A backend's name; or a runtime such as ssh:HOST, which also gives the image or the target. */
static int read_backend(struct reader *reader, const struct node *node, const struct key *key,
			void *target)
{
	struct profile *profile = target;
	struct runtime runtime;

	if (!strchr(node->text, ':'))
		return read_choice(reader, node, key, &profile->backend);
	if (runtime_parse(node->text, &runtime, reader->err) < 0)
		return reader_blame(reader, node);
	profile->backend = runtime.backend;
	if (backend_is_attached(runtime.backend)) {
		profile->target = runtime.target;
		return 0;
	}
	if (check_image(&runtime.target, reader->arena, reader->err) < 0)
		return reader_blame(reader, node);
	if (!(profile->images.items = arena_alloc(reader->arena, 1, sizeof(runtime.target))))
		return error_no_memory(reader->err);
	profile->images.items[0] = runtime.target;
	profile->images.count = 1;
	return 0;
}

static int read_word(struct reader *reader, const struct node *node, const struct key *key,
		     void *target)
{
	const char **text = target;

	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;
	*text = node->text;
	return key->check && key->check(text, reader->arena, reader->err) < 0
		       ? reader_blame(reader, node)
		       : 0;
}

static int check_runtime(const char **text, struct arena *arena UNUSED, struct error *err)
{
	return text_is_name(*text)
		       ? 0
		       : error_set(err, ERR_INVALID, "\"%.100s\" is not " NAME_RULE, *text);
}

static int read_languages(struct reader *reader, const struct node *node,
			  const struct key *key UNUSED, void *target)
{
	static const struct key keys[] = {
		{ "image", read_word, offsetof(struct language, image), .check = check_image },
		{ "command", read_texts, .offset = offsetof(struct language, command) },
		{ 0 },
	};
	struct language *language = arena_alloc(reader->arena, node->count, sizeof(*language));

	if (reader_expect_names(reader, node, LANGUAGES_MAX) < 0)
		return -1;
	if (!language)
		return error_no_memory(reader->err);
	*(struct languages *)target = (struct languages){ language, node->count };
	for (const struct node *child = node->first; child; child = child->next, language++) {
		language->name = child->key;
		if (read_map(reader, child, keys, language) < 0)
			return -1;
		if (!language->command.count ||
		    (language->image && image_is_pattern(language->image)))
			return reader_fail(
				reader, child,
				"a language needs `command`, and its `image` has no star");
	}
	return 0;
}

static int require_variable_name(const char *name, struct error *err)
{
	if (text_is_made_of(name, CHARS_ALNUM "_"))
		return 0;
	return error_set(err, ERR_INVALID, "\"%.64s\" is not a variable's name", name);
}

static int check_env_allow(const char **text, struct arena *arena UNUSED, struct error *err)
{
	if (after_prefix(*text, "DOCKER_") || after_prefix(*text, "COMPOSE_"))
		return error_set(err, ERR_INVALID,
				 "%.64s: DOCKER_* and COMPOSE_* never enter a sandbox", *text);
	return streq(*text, "*") ? 0 : require_variable_name(*text, err);
}

static int read_env(struct reader *reader, const struct node *node, const struct key *key UNUSED,
		    void *target)
{
	struct strings *env = target;

	if (reader_expect(reader, node, NODE_MAP) < 0)
		return -1;
	if (!(env->items = arena_alloc(reader->arena, node->count, sizeof(*env->items))))
		return error_no_memory(reader->err);
	for (const struct node *child = node->first; child; child = child->next) {
		if (require_variable_name(child->key, reader->err) < 0)
			return reader_blame(reader, node);
		if (reader_expect(reader, child, NODE_TEXT) < 0)
			return -1;
		if (!(env->items[env->count++] =
			      arena_printf(reader->arena, "%s=%s", child->key, child->text)))
			return error_no_memory(reader->err);
	}
	return 0;
}

static int read_user(struct reader *reader, const struct node *node, const struct key *key UNUSED,
		     void *target)
{
	struct user *user = target;
	char uid[32];

	if (node->kind == NODE_MAP)
		return reader_fail(reader, node, "write \"" USER_MARK "\" in quotes");
	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;
	if (streq(node->text, USER_MARK)) {
		user->is_set = user->is_callers = true;
		return 0;
	}

	const char *colon = strchr(node->text, ':');

	snprintf(uid, sizeof(uid), "%.*s", (int)strcspn(node->text, ":"), node->text);
	if (quantity_parse(UNIT_COUNT, uid, &user->uid, reader->err) < 0 ||
	    quantity_parse(UNIT_COUNT, colon ? colon + 1 : uid, &user->gid, reader->err) < 0 ||
	    MAX(user->uid, user->gid) > INT32_MAX)
		return reader_fail(reader, node,
				   "\"%.64s\" is not UID or UID:GID, in numbers up to %d",
				   node->text, INT32_MAX);
	user->is_set = true;
	return 0;
}

static int read_port_visitors(struct reader *reader, const struct node *node, const struct key *key,
			      void *target)
{
	struct profile *profile = target;

	if (node->kind != NODE_TEXT)
		return read_ids(reader, node, key, &profile->port_visitors);
	profile->has_open_ports = true;
	return streq(node->text, "any")
		       ? 0
		       : reader_fail(reader, node,
				     "\"%.64s\" is not any, or a list such as [%.64s]", node->text,
				     node->text);
}

static bool is_reserved_path(const char *path)
{
	static const char *const trees[] = { "/proc", "/sys", "/dev", "/.cordon" };

	for (size_t i = 0; i < COUNT(trees); i++)
		if (path_is_within(path, trees[i]))
			return true;
	return streq(path, "/") || streq(path, "/etc") || streq(path, SANDBOX_TMP) ||
	       streq(path, SANDBOX_HOME);
}

/* A user could swap anything below a directory of their own for a link, just as it is mounted. */
static bool marks_user_safely(const char *path)
{
	const char *mark = strstr(path, USER_MARK);

	return !mark || (mark != path + 1 && mark[-1] == '/' && streq(mark, USER_MARK));
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct mount *)a)->path, ((const struct mount *)b)->path);
}

static int read_mounts(struct reader *reader, const struct node *node, const struct key *key UNUSED,
		       void *target)
{
	static const struct key keys[] = {
		{ .name = "host", .read = read_path, .offset = offsetof(struct mount, host) },
		{ .name = "path", .read = read_path, .offset = offsetof(struct mount, path) },
		{ .name = "writable",
		  .read = read_bool,
		  .offset = offsetof(struct mount, writable) },
		{ 0 },
	};
	struct mounts *mounts = target;

	if (reader_expect(reader, node, NODE_LIST) < 0)
		return -1;
	if (node->count > MOUNTS_MAX)
		return reader_fail(reader, node, "%zu is over the limit of %d", node->count,
				   MOUNTS_MAX);
	if (!(mounts->items = arena_alloc(reader->arena, node->count, sizeof(*mounts->items))))
		return error_no_memory(reader->err);
	for (const struct node *child = node->first; child; child = child->next) {
		struct mount *mount = &mounts->items[mounts->count++];
		const struct node place = { .key = node->key, .line = child->line };

		if (child->kind == NODE_TEXT)
			return reader_fail(reader, &place,
					   "a mount is written {host: /a, path: /b}");
		if (read_map(reader, child, keys, mount) < 0)
			return -1;
		if (!mount->host)
			return reader_fail(reader, &place, "a mount needs `host`");
		mount->path = mount->path ?: mount->host;
		if (!marks_user_safely(mount->host) || !marks_user_safely(mount->path))
			return reader_fail(
				reader, &place,
				USER_MARK
				" can only be a path's last part, as in /home/" USER_MARK
				", since a user can turn whatever is below it into a link");
		if (is_reserved_path(mount->path))
			return reader_fail(reader, &place,
					   "%.200s is the sandbox's own; mount it at another path",
					   mount->path);
		for (const struct mount *other = mounts->items; other < mount; other++)
			if (streq(other->path, mount->path))
				return reader_fail(reader, &place, "%.200s is mounted twice",
						   mount->path);
	}
	qsort(mounts->items, mounts->count, sizeof(*mounts->items), by_path);
	return 0;
}

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct profile, member)
#define AMOUNT(text, member, ...) { KEY(text, read_quantity, member), __VA_ARGS__ }
#define CHOICES(...) .choices = (const char *const[]){ __VA_ARGS__, NULL }
#define BYTES_MAX (GIB * 1024 * 1024)

static const struct key profile_keys[] = {
	{ .name = "backend", .read = read_backend, .choices = backend_names },
	{ KEY("target", read_word, target) },
	{ KEY("socket", read_path, socket) },
	{ KEY("images", read_texts, images), .check = check_image },
	{ KEY("pull", read_choice, pull), CHOICES("missing", "never") },
	{ KEY("registry_auth", read_path, registry_auth) },
	{ KEY("runtime", read_word, runtime), .check = check_runtime },

	AMOUNT("memory",       limits.memory,     UNIT_BYTES,     MEMORY_MIN,  BYTES_MAX),
	AMOUNT("cpus",         limits.millicpus,  UNIT_MILLICPUS, MILLICPUS_MIN, 4096000),
	AMOUNT("pids",         limits.pids,       UNIT_COUNT,     PIDS_MIN,    1 << 22),
	AMOUNT("open_files",   limits.open_files, UNIT_COUNT,     256,         1 << 20),
	AMOUNT("disk",         limits.disk,       UNIT_BYTES,     SCRATCH_MIN, BYTES_MAX),
	AMOUNT("tmp",          limits.tmp,        UNIT_BYTES,     SCRATCH_MIN, BYTES_MAX),
	AMOUNT("timeout",      timeout_ms,        UNIT_MS,        1,           UNLIMITED),
	AMOUNT("max_timeout",  max_timeout_ms,    UNIT_MS,        1,           UNLIMITED),
	AMOUNT("max_lifetime", max_lifetime_ms,   UNIT_MS,        SECOND_MS,   UNLIMITED),
	AMOUNT("idle",         idle_ms,           UNIT_MS,        SECOND_MS,   UNLIMITED),
	AMOUNT("max_output",   max_output,        UNIT_BYTES,     1,           KEPT_OUTPUT_MAX),
	AMOUNT("max_stream",   max_stream,        UNIT_BYTES,     1,           BYTES_MAX),
	AMOUNT("pool",         pool,              UNIT_COUNT,     0,           POOL_MAX),
	AMOUNT("max_uses",     max_uses,          UNIT_COUNT,     1,           1000000),

	{ KEY("scratch", read_choice, scratch), CHOICES("memory", "disk") },
	{ KEY("teardown", read_choice, teardown), .choices = teardown_names },
	AMOUNT("retention", retention_ms, UNIT_MS, SECOND_MS, UNLIMITED),

	{ KEY("vm_image", read_path, vm.image) },
	{ KEY("emulation", read_choice, vm.emulation), CHOICES("never", "fallback", "always") },
	{ KEY("docker", read_bool, vm.has_docker) },
	{ KEY("preload", read_texts, vm.preload), .check = check_image },

	{ KEY("kubectl", read_path, pod.cluster.kubectl) },
	{ KEY("kubeconfig", read_path, pod.cluster.kubeconfig) },
	{ KEY("context", read_word, pod.cluster.context), .check = pod_check_context },
	{ KEY("namespace", read_word, pod.cluster.namespace), .check = pod_check_name },
	{ KEY("runner_image", read_word, pod.runner_image), .check = check_image },
	{ KEY("pull_secret", read_word, pod.pull_secret), .check = pod_check_name },
	{ KEY("storage_class", read_word, pod.storage_class), .check = pod_check_name },
	{ KEY("node_selector", pod_read_labels, pod.node_selector) },
	{ KEY("loopback", read_choice, loopback), CHOICES("tcp", "any") },
	AMOUNT("reserved_cpus",    pod.reserved_millicpus,  UNIT_MILLICPUS, 1,         4096000),
	AMOUNT("schedule_timeout", pod.schedule_timeout_ms, UNIT_MS,        SECOND_MS, HOUR_MS),
	AMOUNT("start_timeout",    pod.start_timeout_ms,    UNIT_MS,        SECOND_MS, HOUR_MS),

	{ KEY("user", read_user, user) },
	{ KEY("cwd", read_path, cwd) },
	{ KEY("env", read_env, env) },
	{ KEY("env_allow", read_texts, env_allow), .check = check_env_allow },
	{ KEY("mounts", read_mounts, mounts) },
	{ KEY("seccomp", read_choice, seccomp), CHOICES("default", "debug", "none") },
	{ KEY("allow_unenforced", read_flags, allow_unenforced), .choices = limit_names },

	{ KEY("tools", read_flags, tools), .choices = tool_names },
	{ KEY("languages", read_languages, languages) },
	{ KEY("pinned", read_bool, is_pinned) },
	{ KEY("autocreate", read_bool, autocreates) },
	{ KEY("egress", read_egress, egress) },
	{ KEY("ports", read_port_range, ports) },
	{ .name = "ports_open_to", .read = read_port_visitors },
	AMOUNT("max_connections", max_connections, UNIT_COUNT, 1, TUNNELS_MAX),
	{ KEY("reuse", read_choice, reuse), CHOICES("never", "tenant") },
	{ 0 },
};
/* clang-format on */

/* A restriction that a backend cannot apply is an error, never ignored. */
static bool key_applies(const char *key, uint64_t backend)
{
	static const char *for_images[] = { "images", "pull", "registry_auth" };
	static const char *for_our_own[] = { "memory",    "cpus",   "pids",   "open_files",
					     "disk",      "tmp",    "mounts", "allow_unenforced",
					     "languages", "scratch" };
	static const char *for_vms[] = { "vm_image", "emulation", "docker", "preload" };
	static const char *for_pods[] = { "kubectl",          "kubeconfig",    "context",
					  "namespace",        "runner_image",  "pull_secret",
					  "storage_class",    "node_selector", "reserved_cpus",
					  "schedule_timeout", "start_timeout", "loopback" };
	static const char *for_this_host[] = { "socket", "registry_auth" };

	if (strings_contain((struct strings){ for_pods, COUNT(for_pods) }, key))
		return backend == BACKEND_KUBERNETES;
	if (backend == BACKEND_KUBERNETES &&
	    strings_contain((struct strings){ for_this_host, COUNT(for_this_host) }, key))
		return false;
	if (strings_contain((struct strings){ for_vms, COUNT(for_vms) }, key))
		return backend == BACKEND_VM;
	if (streq(key, "scratch") && backend == BACKEND_VM)
		return false;
	if (strings_contain((struct strings){ for_images, COUNT(for_images) }, key))
		return backend_has_images(backend);
	if (strings_contain((struct strings){ for_our_own, COUNT(for_our_own) }, key))
		return !backend_is_attached(backend);
	if (streq(key, "runtime"))
		return backend_has_runtimes(backend);
	if (streq(key, "target"))
		return backend_is_attached(backend);
	if (streq(key, "socket"))
		return backend != BACKEND_LOCAL && backend != BACKEND_SSH;
	return !streq(key, "user") || backend != BACKEND_SSH;
}

static int check_backend(struct reader *reader, const struct node *node,
			 const struct profile *profile)
{
	const char *name = backend_names[profile->backend];
	const struct node *backend = document_child(node, "backend");
	bool is_attached = backend_is_attached(profile->backend);

	for (const struct node *child = node->first; child; child = child->next) {
		if (!key_applies(child->key, profile->backend))
			return reader_fail(
				reader, child, "the %s backend has no use for this key%s", name,
				is_attached ? ", since the place is someone else's" : "");
		if ((streq(child->key, "images") || streq(child->key, "target")) && backend &&
		    strchr(backend->text, ':'))
			return reader_fail(reader, child, "`backend` has named one already");
	}
	if (backend_has_images(profile->backend) && !profile->images.count)
		return reader_fail(reader, node,
				   "the %s backend needs `images`; `backend: local` needs none",
				   name);
	for (size_t i = 0; i < profile->languages.count; i++)
		if (profile->languages.items[i].image && !profile->images.count)
			return reader_fail(reader, document_child(node, "languages"),
					   "the %s backend takes no image", name);
	if (runtime_is_gvisor(profile->runtime) && user_is_root(&profile->user))
		return reader_fail(reader, document_child(node, "user"),
				   "under gVisor, root could write its kernel's controls");
	if (!is_attached)
		return profile->seccomp != SECCOMP_NONE
			       ? 0
			       : reader_fail(reader, document_child(node, "seccomp"),
					     "none is only for a container or an account that is "
					     "someone else's");
	if (!profile->target)
		return reader_fail(reader, node, "the %s backend needs `target`", name);
	if (runtime_check_target(
		    &(struct runtime){ (enum backend)profile->backend, profile->target },
		    reader->err) < 0)
		return reader_blame(reader, document_child(node, "target") ?: node);
	return 0;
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
	if (user_is_root(&profile->user))
		return "root can change more of one than a reset restores";
	return NULL;
}

static int check_spares(struct reader *reader, const struct node *node,
			const struct profile *profile)
{
	if (profile->pool && obstacle_to_pool(profile))
		return reader_fail(reader, document_child(node, "pool"),
				   "no sandbox can be kept ready: %s", obstacle_to_pool(profile));
	if (profile->reuse && obstacle_to_reuse(profile))
		return reader_fail(reader, document_child(node, "reuse"),
				   "no sandbox can be used again: %s", obstacle_to_reuse(profile));
	if (!profile->reuse && document_child(node, "max_uses"))
		return reader_fail(reader, document_child(node, "max_uses"),
				   "it is only for `reuse: tenant`");
	return 0;
}

/* A shell that read its script from standard input would share that with the script's commands. */
static const struct language usual_languages[] = {
	{ "python", NULL, { (const char *[]){ "python3", "-" }, 2 } },
	{ "javascript", NULL, { (const char *[]){ "node", "-" }, 2 } },
	{ "sh", NULL, { (const char *[]){ "sh", "-c", "eval \"$(cat)\"" }, 3 } },
	{ "bash", NULL, { (const char *[]){ "bash", "-c", "eval \"$(cat)\"" }, 3 } },
};

int profile_read(struct reader *reader, const struct node *node, struct profile *profile)
{
	*profile = (struct profile){
		.name = node->key,
		.backend = BACKEND_DOCKER,

		.limits = { .memory = 512 * MIB,
			    .millicpus = 1000,
			    .pids = 128,
			    .open_files = 4096 },
		.max_timeout_ms = HOUR_MS,
		.max_lifetime_ms = 24 * HOUR_MS,
		.idle_ms = 15 * MINUTE_MS,
		.max_output = MIB,
		.max_stream = 4 * GIB,
		.max_uses = 500,
		.autocreates = true,
		.max_connections = 256,
		.tools = document_child(node, "tools") ? 0 : TOOLS_ALL,
		.languages = { usual_languages, COUNT(usual_languages) },
	};
	if (read_map(reader, node, profile_keys, profile) < 0 ||
	    check_backend(reader, node, profile) < 0)
		return -1;
	if (profile->env.count + profile->env_allow.count > VARIABLES_MAX)
		return reader_fail(reader, node, "env and env_allow are over the limit of %d names",
				   VARIABLES_MAX);

	profile->names_user = profile->user.is_callers || strstr(profile->cwd ?: "", USER_MARK);
	for (size_t i = 0; i < profile->mounts.count; i++)
		profile->names_user |= strstr(profile->mounts.items[i].host, USER_MARK) ||
				       strstr(profile->mounts.items[i].path, USER_MARK);
	if (check_spares(reader, node, profile) < 0 || storage_settle(reader, node, profile) < 0 ||
	    vm_settle(reader, node, profile) < 0 || pod_settle(reader, node, profile) < 0)
		return -1;
	if (!profile->timeout_ms)
		profile->timeout_ms = MIN(MINUTE_MS, profile->max_timeout_ms);
	if (profile->timeout_ms > profile->max_timeout_ms)
		return reader_fail(reader, document_child(node, "timeout"),
				   "%s is over max_timeout, %s",
				   QUANTITY(UNIT_MS, profile->timeout_ms),
				   QUANTITY(UNIT_MS, profile->max_timeout_ms));

	struct limits fitted = profile->limits;

	return scratch_fit(&fitted, reader->err) < 0 ? reader_blame(reader, node) : 0;
}
