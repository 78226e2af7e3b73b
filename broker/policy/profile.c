#include "broker/policy/profile.h"

#include <stddef.h>

#include "broker/policy/egress.h"
#include "broker/policy/secrets.h"
#include "broker/policy/tenant.h"
#include "common/base/image.h"
#include "common/wire/scratch.h"

#define LABEL_VALUE_MAX 63
#define POOL_MAX 256

static const char *take_image(struct reader *reader, const struct node *node, const char *text)
{
	char normal[IMAGE_NAME_MAX] = "";

	if (image_normalize_pattern(text, normal, &reader->cause) < 0)
		reader_blame(reader, node);
	return arena_printf(reader->arena, "%s", normal) ?: "";
}

static void read_image(struct reader *reader, const struct node *node, void *target)
{
	read_text(reader, node, target);
	*(const char **)target = take_image(reader, node, node->text);
}

/* A backend's name; or a runtime such as ssh:HOST, which also gives the image or the target. */
static void read_backend(struct reader *reader, const struct node *node, void *target)
{
	struct profile *profile = target;
	struct runtime runtime;

	if (!strchr(node->text, ':')) {
		read_choice(reader, node, &profile->backend);
	} else if (runtime_parse(node->text, &runtime, &reader->cause) < 0) {
		reader_blame(reader, node);
	} else if (backend_is_attached(runtime.backend)) {
		profile->backend = runtime.backend;
		profile->target = runtime.target;
	} else if ((profile->images.items = arena_alloc(reader->arena, 1, sizeof(char *)))) {
		profile->backend = runtime.backend;
		profile->images.count = 1;
		*profile->images.items = take_image(reader, node, runtime.target);
	}
}

static void read_runtime(struct reader *reader, const struct node *node, void *target)
{
	*(const char **)target = reader_require(reader, node, text_is_name(node->text), NAME_RULE);
}

static void read_language(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "image", read_image, offsetof(struct language, image) },
		{ "command", read_texts, offsetof(struct language, command) },
		{ 0 },
	};
	struct language *language = target;

	language->name = node->key;
	read_map(reader, node, keys, language);
	if (!language->command.count || image_is_pattern(language->image ?: ""))
		reader_fail(reader, node,
			    "a language needs `command`, and its `image` has no star");
}

static void read_languages(struct reader *reader, const struct node *node, void *target)
{
	struct languages *languages = target;

	languages->items =
		read_named(reader, node, LANGUAGES_MAX, sizeof(struct language), read_language);
	languages->count = node->count;
}

static void require_variable(struct reader *reader, const struct node *node, const char *name)
{
	if (!text_is_made_of(name, CHARS_ALNUM "_"))
		reader_fail(reader, node, "\"%.64s\" is not a variable's name", name);
}

static void read_allowed(struct reader *reader, const struct node *node, void *target)
{
	read_text(reader, node, target);
	if (after_prefix(node->text, "DOCKER_") || after_prefix(node->text, "COMPOSE_"))
		reader_fail(reader, node, "%.64s: DOCKER_* and COMPOSE_* never enter a sandbox",
			    node->text);
	if (!streq(node->text, "*"))
		require_variable(reader, node, node->text);
}

static void read_env(struct reader *reader, const struct node *node, void *target)
{
	read_pairs(reader, node, target);
	for (const struct node *child = node->first; child; child = child->next)
		require_variable(reader, child, child->key);
}

static bool is_word(const char *text, const char *allowed, size_t most)
{
	return text_is_made_of(text, allowed) && strchr(CHARS_ALNUM, *text) && strlen(text) <= most;
}

/* These go into a URL or onto kubectl's command line, and must not pass for anything else. */
static void read_object(struct reader *reader, const struct node *node, void *target)
{
	*(const char **)target = reader_require(
		reader, node, is_word(node->text, CHARS_LOWER CHARS_DIGIT ".-", OBJECT_NAME_MAX),
		"a name of lower-case letters, digits, '.' and '-'");
}

static void read_context(struct reader *reader, const struct node *node, void *target)
{
	*(const char **)target = reader_require(
		reader, node, is_word(node->text, CHARS_ALNUM "._-:/@", OBJECT_NAME_MAX),
		"the name of a context");
}

static void read_labels(struct reader *reader, const struct node *node, void *target)
{
	read_pairs(reader, node, target);
	for (const struct node *child = node->first; child; child = child->next)
		if (!is_word(child->key, CHARS_ALNUM "._-/", OBJECT_NAME_MAX) ||
		    (*child->text && !is_word(child->text, CHARS_ALNUM "._-", LABEL_VALUE_MAX)))
			reader_fail(reader, node, "\"%.100s: %.100s\" is not a node's label",
				    child->key, child->text);
}

static void read_user(struct reader *reader, const struct node *node, void *target)
{
	struct user *user = target;

	*user = (struct user){ .is_set = true, .is_callers = streq(node->text, USER_MARK) };
	if (node->kind == NODE_MAP)
		reader_fail(reader, node, "write \"" USER_MARK "\" in quotes");
	if (!user->is_callers)
		reader_require(reader, node,
			       count_pair_parse(node->text, ":", &user->uid, &user->gid) &&
				       MAX(user->uid, user->gid) <= INT32_MAX,
			       "UID or UID:GID, in numbers up to 2147483647");
}

static void read_port_visitors(struct reader *reader, const struct node *node, void *target)
{
	struct profile *profile = target;

	profile->has_open_ports = streq(node->text, "any");
	if (node->kind != NODE_TEXT)
		read_ids(reader, node, &profile->port_visitors);
	else if (!profile->has_open_ports)
		reader_fail(reader, node, "\"%.64s\" is not any, or a list such as [%.64s]",
			    node->text, node->text);
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct mount *)a)->path, ((const struct mount *)b)->path);
}

static void read_mount(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "host", read_path, offsetof(struct mount, host) },
		{ "path", read_path, offsetof(struct mount, path) },
		{ "writable", read_bool, offsetof(struct mount, writable) },
		{ 0 },
	};
	struct mount *mount = target;

	if (node->kind == NODE_TEXT)
		reader_fail(reader, node, "a mount is written {host: /a, path: /b}");
	read_map(reader, node, keys, mount);
	mount->path = mount->path ?: mount->host;
	mount->node = node;
	if (!mount->host)
		reader_fail(reader, node, "a mount needs `host`");
}

static void read_mounts(struct reader *reader, const struct node *node, void *target)
{
	struct mounts *mounts = target;

	mounts->items = read_list(reader, node, sizeof(*mounts->items), read_mount);
	mounts->count = node->count;
	if (reader_is_sound(reader))
		qsort(mounts->items, mounts->count, sizeof(*mounts->items), by_path);
}

/* Sets of backends. */
enum {
	DOCKER = 1 << BACKEND_DOCKER,
	LOCAL = 1 << BACKEND_LOCAL,
	VM = 1 << BACKEND_VM,
	POD = 1 << BACKEND_KUBERNETES,
	ENGINES = DOCKER | 1 << BACKEND_PODMAN,
	OURS = ENGINES | VM | POD | LOCAL,
	CONTAINERS = 1 << BACKEND_CONTAINER | 1 << BACKEND_PODMAN_CONTAINER,
	ATTACHED = CONTAINERS | 1 << BACKEND_SSH
};

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct profile, member)
#define AMOUNT(text, member, ...) { KEY(text, read_quantity, member), __VA_ARGS__ }
#define CHOICES(...) .choices = (const char *const[]){ __VA_ARGS__, NULL }
#define BYTES_MAX (GIB * 1024 * 1024)

const struct key profile_keys[] = {
	{ .name = "backend", .read = read_backend, .choices = backend_names },
	{ KEY("target", read_text, target), .backends = ATTACHED },
	{ KEY("socket", read_path, socket), .backends = ENGINES | VM | CONTAINERS },
	{ KEY("images", read_texts, images), .item = read_image, .backends = LOCAL | ENGINES | POD },
	{ KEY("pull", read_choice, pull), CHOICES("missing", "never"), .backends = LOCAL | ENGINES | POD },
	{ KEY("registry_auth", read_path, registry_auth), .backends = LOCAL | ENGINES },
	{ KEY("root", read_choice, root), CHOICES("read-only", "writable"), .backends = LOCAL },
	{ KEY("runtime", read_runtime, runtime), .backends = DOCKER | POD },

	AMOUNT("memory",       limits.memory,     UNIT_BYTES,     MEMORY_MIN,  BYTES_MAX, .backends = OURS),
	AMOUNT("cpus",         limits.millicpus,  UNIT_MILLICPUS, MILLICPUS_MIN, 4096000, .backends = OURS),
	AMOUNT("pids",         limits.pids,       UNIT_COUNT,     PIDS_MIN,    1 << 22, .backends = OURS),
	AMOUNT("open_files",   limits.open_files, UNIT_COUNT,     256,         1 << 20, .backends = OURS),
	AMOUNT("disk",         limits.disk,       UNIT_BYTES,     SCRATCH_MIN, BYTES_MAX, .backends = OURS),
	AMOUNT("tmp",          limits.tmp,        UNIT_BYTES,     SCRATCH_MIN, BYTES_MAX, .backends = OURS),
	AMOUNT("timeout",      timeout_ms,        UNIT_MS,        1,           UNLIMITED),
	AMOUNT("max_timeout",  max_timeout_ms,    UNIT_MS,        1,           UNLIMITED),
	AMOUNT("max_lifetime", max_lifetime_ms,   UNIT_MS,        SECOND_MS,   UNLIMITED),
	AMOUNT("idle",         idle_ms,           UNIT_MS,        SECOND_MS,   UNLIMITED),
	AMOUNT("max_output",   max_output,        UNIT_BYTES,     1,           KEPT_OUTPUT_MAX),
	AMOUNT("max_stream",   max_stream,        UNIT_BYTES,     1,           BYTES_MAX),
	AMOUNT("pool",         pool,              UNIT_COUNT,     0,           POOL_MAX),
	AMOUNT("max_uses",     max_uses,          UNIT_COUNT,     1,           1000000),

	{ KEY("scratch", read_choice, scratch), CHOICES("memory", "disk"), .backends = OURS & ~VM },
	{ KEY("teardown", read_choice, teardown), .choices = teardown_names },
	AMOUNT("retention", retention_ms, UNIT_MS, SECOND_MS, UNLIMITED),

	{ KEY("vm_image", read_path, vm.image), .backends = VM },
	{ KEY("emulation", read_choice, vm.emulation), CHOICES("never", "fallback", "always"), .backends = VM },
	{ KEY("docker", read_bool, vm.has_docker), .backends = VM },
	{ KEY("preload", read_texts, vm.preload), .item = read_image, .max_items = PRELOADS_MAX, .backends = VM },

	{ KEY("kubectl", read_path, pod.cluster.kubectl), .backends = POD },
	{ KEY("kubeconfig", read_path, pod.cluster.kubeconfig), .backends = POD },
	{ KEY("context", read_context, pod.cluster.context), .backends = POD },
	{ KEY("namespace", read_object, pod.cluster.namespace), .backends = POD },
	{ KEY("runner_image", read_image, pod.runner_image), .backends = POD },
	{ KEY("pull_secret", read_object, pod.pull_secret), .backends = POD },
	{ KEY("storage_class", read_object, pod.storage_class), .backends = POD },
	{ KEY("node_selector", read_labels, pod.node_selector), .max_items = NODE_LABELS_MAX, .backends = POD },
	{ KEY("loopback", read_choice, loopback), CHOICES("tcp", "any"), .backends = POD },
	AMOUNT("reserved_cpus",    pod.reserved_millicpus,  UNIT_MILLICPUS, 1,         4096000, .backends = POD),
	AMOUNT("schedule_timeout", pod.schedule_timeout_ms, UNIT_MS,        SECOND_MS, HOUR_MS, .backends = POD),
	AMOUNT("start_timeout",    pod.start_timeout_ms,    UNIT_MS,        SECOND_MS, HOUR_MS, .backends = POD),

	{ KEY("user", read_user, user), .backends = OURS | CONTAINERS },
	{ KEY("cwd", read_path, cwd) },
	{ KEY("env", read_env, env) },
	{ KEY("env_allow", read_texts, env_allow), .item = read_allowed },
	{ KEY("mounts", read_mounts, mounts), .max_items = MOUNTS_MAX, .backends = OURS },
	{ KEY("seccomp", read_choice, seccomp), CHOICES("default", "debug", "none") },
	{ KEY("allow_unenforced", read_flags, allow_unenforced), .choices = limit_names, .backends = OURS },

	{ KEY("tools", read_flags, tools), .choices = tool_names },
	{ KEY("languages", read_languages, languages), .backends = OURS },
	{ KEY("pinned", read_bool, is_pinned) },
	{ KEY("autocreate", read_bool, autocreates) },
	{ KEY("egress", read_egress, egress), .max_items = EGRESS_RULES_MAX },
	{ KEY("egress_ca", read_path, egress_ca) },
	{ KEY("credentials", read_secrets, secrets) },
	{ KEY("ports", read_port_range, ports) },
	{ .name = "ports_open_to", .read = read_port_visitors },
	AMOUNT("max_connections", max_connections, UNIT_COUNT, 1, TUNNELS_MAX),
	{ KEY("reuse", read_choice, reuse), CHOICES("never", "tenant") },
	{ 0 },
};
/* clang-format on */

static void settle_pod(struct pod_settings *pod, uint64_t loopback)
{
	pod->cluster.kubectl = pod->cluster.kubectl ?: "kubectl";
	pod->cluster.kubeconfig = pod->cluster.kubeconfig ?: "";
	pod->cluster.context = pod->cluster.context ?: "";
	pod->cluster.namespace = pod->cluster.namespace ?: "cordon-sandboxes";
	pod->needs_canary = loopback == LOOPBACK_ANY;
	pod->reserved_millicpus = pod->reserved_millicpus ?: 50;
	pod->schedule_timeout_ms = pod->schedule_timeout_ms ?: 30 * SECOND_MS;
	pod->start_timeout_ms = pod->start_timeout_ms ?: pod->schedule_timeout_ms + 5 * MINUTE_MS;
}

/* Gives the defaults that depend on other keys. */
static void settle(struct profile *profile)
{
	struct limits *limits = &profile->limits;
	bool has_docker = profile->vm.has_docker;

	profile->names_user = profile->user.is_callers || strstr(profile->cwd ?: "", USER_MARK);
	for (size_t i = 0; i < profile->mounts.count; i++)
		profile->names_user |= strstr(profile->mounts.items[i].host, USER_MARK) ||
				       strstr(profile->mounts.items[i].path, USER_MARK);
	profile->timeout_ms = profile->timeout_ms ?: MIN(MINUTE_MS, profile->max_timeout_ms);
	limits->memory = limits->memory ?: has_docker ? 2 * GIB : 512 * MIB;
	limits->millicpus = limits->millicpus ?: has_docker ? 2000 : 1000;
	limits->pids = limits->pids ?: has_docker ? 1024 : 128;
	limits->disk = limits->disk ?: has_docker ? 10 * GIB : 0;
	if (has_docker && profile->tools & TOOLS_ALL)
		profile->tools |= TOOLS_FOR_DOCKER;
	if (profile->scratch == SCRATCH_DISK)
		limits->on_disk = SPACE_DISK | SPACE_TMP;
	if (profile->backend == BACKEND_VM)
		limits->on_disk = SPACE_DISK;
	if (profile->backend == BACKEND_KUBERNETES)
		settle_pod(&profile->pod, profile->loopback);
}

/* The runner makes the files. A shell's is hidden from its own `*`. */
static const struct language usual_languages[] = {
	{ "python", NULL, { (const char *[]){ "python3", "{source:run_code.py}" }, 2 } },
	{ "javascript", NULL, { (const char *[]){ "node", "{source:run_code.js}" }, 2 } },
	{ "sh", NULL, { (const char *[]){ "sh", "{source:.run_code.sh}" }, 2 } },
	{ "bash", NULL, { (const char *[]){ "bash", "{source:.run_code.sh}" }, 2 } },
};

static void read_profile(struct reader *reader, const struct node *node, void *target)
{
	struct profile *profile = target;

	*profile = (struct profile){
		.name = node->key,
		.backend = BACKEND_DOCKER,
		.limits.open_files = 4096,
		.max_timeout_ms = HOUR_MS,
		.max_lifetime_ms = 24 * HOUR_MS,
		.idle_ms = 15 * MINUTE_MS,
		.retention_ms = HOUR_MS * 24 * 30,
		.max_output = MIB,
		.max_stream = 4 * GIB,
		.max_uses = 500,
		.autocreates = true,
		.max_connections = 256,
		.tools = TOOLS_ALL,
		.languages = { usual_languages, COUNT(usual_languages) },
	};
	read_map(reader, node, profile_keys, profile);
	if (reader_is_sound(reader))
		settle(profile);
}

void read_profiles(struct reader *reader, const struct node *node, void *target)
{
	struct policy *policy = target;

	policy->profiles =
		read_named(reader, node, PROFILES_MAX, sizeof(struct profile), read_profile);
	policy->profile_count = node->count;
}
