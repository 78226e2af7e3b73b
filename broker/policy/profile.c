#include "broker/policy/profile.h"

#include <stddef.h>
#include <stdio.h>

#include "broker/policy/egress.h"
#include "broker/policy/settle.h"
#include "broker/policy/tenant.h"
#include "common/base/image.h"
#include "common/wire/scratch.h"

#define LABEL_VALUE_MAX 63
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
static int read_backend(struct reader *reader, const struct node *node, void *target)
{
	struct profile *profile = target;
	struct runtime runtime;

	if (!strchr(node->text, ':'))
		return read_choice(reader, node, &profile->backend);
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

static int check_runtime(const char **text, struct arena *arena UNUSED, struct error *err)
{
	return text_is_name(*text)
		       ? 0
		       : error_set(err, ERR_INVALID, "\"%.100s\" is not " NAME_RULE, *text);
}

static int read_languages(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "image", read_text, offsetof(struct language, image), .check = check_image },
		{ "command", read_texts, offsetof(struct language, command) },
		{ 0 },
	};
	struct language *language =
		reader_expect_names(reader, node, LANGUAGES_MAX, sizeof(*language));

	if (!language)
		return -1;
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

static int read_env(struct reader *reader, const struct node *node, void *target)
{
	if (read_pairs(reader, node, target) < 0)
		return -1;
	for (const struct node *child = node->first; child; child = child->next)
		if (require_variable_name(child->key, reader->err) < 0)
			return reader_blame(reader, node);
	return 0;
}

static bool is_word(const char *text, const char *allowed, size_t most)
{
	return text_is_made_of(text, allowed) && strchr(CHARS_ALNUM, *text) && strlen(text) <= most;
}

/* These go into a URL or onto kubectl's command line, and must not pass for anything else. */
static int check_object(const char **text, struct arena *arena UNUSED, struct error *err)
{
	if (is_word(*text, CHARS_LOWER CHARS_DIGIT ".-", OBJECT_NAME_MAX))
		return 0;
	return error_set(err, ERR_INVALID,
			 "\"%.100s\" is not a name of lower-case letters, digits, '.' and '-'",
			 *text);
}

static int check_context(const char **text, struct arena *arena UNUSED, struct error *err)
{
	if (is_word(*text, CHARS_ALNUM "._-:/@", OBJECT_NAME_MAX))
		return 0;
	return error_set(err, ERR_INVALID, "\"%.100s\" is not the name of a context", *text);
}

static int read_labels(struct reader *reader, const struct node *node, void *target)
{
	if (read_pairs(reader, node, target) < 0)
		return -1;
	for (const struct node *child = node->first; child; child = child->next)
		if (!is_word(child->key, CHARS_ALNUM "._-/", OBJECT_NAME_MAX) ||
		    (*child->text && !is_word(child->text, CHARS_ALNUM "._-", LABEL_VALUE_MAX)))
			return reader_fail(reader, node, "\"%.100s: %.100s\" is not a node's label",
					   child->key, child->text);
	return 0;
}

static int read_user(struct reader *reader, const struct node *node, void *target)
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

static int read_port_visitors(struct reader *reader, const struct node *node, void *target)
{
	struct profile *profile = target;

	if (node->kind != NODE_TEXT)
		return read_ids(reader, node, &profile->port_visitors);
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

static int read_mounts(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "host", read_path, offsetof(struct mount, host) },
		{ "path", read_path, offsetof(struct mount, path) },
		{ "writable", read_bool, offsetof(struct mount, writable) },
		{ 0 },
	};
	struct mounts *mounts = target;

	if (!(mounts->items = reader_expect_items(reader, node, NODE_LIST, sizeof(*mounts->items))))
		return -1;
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

/* Sets of backends. */
enum {
	DOCKER = 1 << BACKEND_DOCKER,
	VM = 1 << BACKEND_VM,
	POD = 1 << BACKEND_KUBERNETES,
	ENGINES = DOCKER | 1 << BACKEND_PODMAN,
	OURS = ENGINES | VM | POD | 1 << BACKEND_LOCAL,
	CONTAINERS = 1 << BACKEND_CONTAINER | 1 << BACKEND_PODMAN_CONTAINER,
	ATTACHED = CONTAINERS | 1 << BACKEND_SSH
};

/* clang-format off */
#define KEY(text, reader, member) .name = (text), .read = (reader), .offset = offsetof(struct profile, member)
#define AMOUNT(text, member, ...) { KEY(text, read_quantity, member), __VA_ARGS__ }
#define CHOICES(...) .choices = (const char *const[]){ __VA_ARGS__, NULL }
#define BYTES_MAX (GIB * 1024 * 1024)

static const struct key profile_keys[] = {
	{ .name = "backend", .read = read_backend, .choices = backend_names },
	{ KEY("target", read_text, target), .backends = ATTACHED },
	{ KEY("socket", read_path, socket), .backends = ENGINES | VM | CONTAINERS },
	{ KEY("images", read_texts, images), .check = check_image, .backends = ENGINES | POD },
	{ KEY("pull", read_choice, pull), CHOICES("missing", "never"), .backends = ENGINES | POD },
	{ KEY("registry_auth", read_path, registry_auth), .backends = ENGINES },
	{ KEY("runtime", read_text, runtime), .check = check_runtime, .backends = DOCKER | POD },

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
	{ KEY("preload", read_texts, vm.preload), .check = check_image, .max_items = PRELOADS_MAX, .backends = VM },

	{ KEY("kubectl", read_path, pod.cluster.kubectl), .backends = POD },
	{ KEY("kubeconfig", read_path, pod.cluster.kubeconfig), .backends = POD },
	{ KEY("context", read_text, pod.cluster.context), .check = check_context, .backends = POD },
	{ KEY("namespace", read_text, pod.cluster.namespace), .check = check_object, .backends = POD },
	{ KEY("runner_image", read_text, pod.runner_image), .check = check_image, .backends = POD },
	{ KEY("pull_secret", read_text, pod.pull_secret), .check = check_object, .backends = POD },
	{ KEY("storage_class", read_text, pod.storage_class), .check = check_object, .backends = POD },
	{ KEY("node_selector", read_labels, pod.node_selector), .max_items = NODE_LABELS_MAX, .backends = POD },
	{ KEY("loopback", read_choice, loopback), CHOICES("tcp", "any"), .backends = POD },
	AMOUNT("reserved_cpus",    pod.reserved_millicpus,  UNIT_MILLICPUS, 1,         4096000, .backends = POD),
	AMOUNT("schedule_timeout", pod.schedule_timeout_ms, UNIT_MS,        SECOND_MS, HOUR_MS, .backends = POD),
	AMOUNT("start_timeout",    pod.start_timeout_ms,    UNIT_MS,        SECOND_MS, HOUR_MS, .backends = POD),

	{ KEY("user", read_user, user), .backends = OURS | CONTAINERS },
	{ KEY("cwd", read_path, cwd) },
	{ KEY("env", read_env, env) },
	{ KEY("env_allow", read_texts, env_allow), .check = check_env_allow },
	{ KEY("mounts", read_mounts, mounts), .max_items = MOUNTS_MAX, .backends = OURS },
	{ KEY("seccomp", read_choice, seccomp), CHOICES("default", "debug", "none") },
	{ KEY("allow_unenforced", read_flags, allow_unenforced), .choices = limit_names, .backends = OURS },

	{ KEY("tools", read_flags, tools), .choices = tool_names },
	{ KEY("languages", read_languages, languages), .backends = OURS },
	{ KEY("pinned", read_bool, is_pinned) },
	{ KEY("autocreate", read_bool, autocreates) },
	{ KEY("egress", read_egress, egress), .max_items = EGRESS_RULES_MAX },
	{ KEY("ports", read_port_range, ports) },
	{ .name = "ports_open_to", .read = read_port_visitors },
	AMOUNT("max_connections", max_connections, UNIT_COUNT, 1, TUNNELS_MAX),
	{ KEY("reuse", read_choice, reuse), CHOICES("never", "tenant") },
	{ 0 },
};
/* clang-format on */

/* A restriction that a backend cannot apply is an error, never ignored. */
static int check_keys(struct reader *reader, const struct node *node, uint64_t backend)
{
	const struct node *named = document_child(node, "backend");

	for (const struct node *child = node->first; child; child = child->next) {
		uint64_t able = key_find(profile_keys, child->key)->backends;

		if (able && !(able >> backend & 1))
			return reader_fail(
				reader, child, "the %s backend has no use for this key%s",
				backend_names[backend],
				backend_is_attached(backend) ? ", since the place is someone else's"
							     : "");
		if ((streq(child->key, "images") || streq(child->key, "target")) && named &&
		    strchr(named->text, ':'))
			return reader_fail(reader, child, "`backend` has named one already");
	}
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
	    check_keys(reader, node, profile->backend) < 0)
		return -1;
	return profile_settle(reader, node, profile);
}
