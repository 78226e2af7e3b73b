#include "broker/policy/profile.h"

#include <stddef.h>
#include <stdio.h>

#include "broker/policy/image.h"
#include "broker/policy/scratch.h"
#include "common/base/text.h"

#define VARIABLES_MAX 256

const char *const gap_names[] = { "memory", "swap", "cpus", "pids", NULL };
const char *const backend_names[] = {
	[BACKEND_DOCKER] = "docker", [BACKEND_LOCAL] = "local", NULL
};

static int check_image(const char **text, struct arena *arena, struct error *err)
{
	char normal[IMAGE_NAME_MAX];

	if (image_normalize_pattern(*text, normal, err) < 0)
		return -1;
	*text = arena_text(arena, normal, strlen(normal));
	return *text ? 0 : error_no_memory(err);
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
	return require_variable_name(*text, err);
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

	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;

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

static bool is_reserved_path(const char *path)
{
	static const char *const trees[] = { "/proc", "/sys", "/dev", "/.cordon" };

	for (size_t i = 0; i < COUNT(trees); i++)
		if (path_is_within(path, trees[i]))
			return true;
	return streq(path, "/") || streq(path, "/etc") || streq(path, SANDBOX_TMP) ||
	       streq(path, SANDBOX_HOME);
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
	{ KEY("backend", read_choice, backend), .choices = backend_names },
	{ KEY("socket", read_path, socket) },
	{ KEY("images", read_texts, images), .check = check_image },
	{ KEY("pull", read_choice, pull), CHOICES("missing", "never") },
	{ KEY("registry_auth", read_path, registry_auth) },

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
	AMOUNT("max_output",   max_output,        UNIT_BYTES,     1,           16 * MIB),
	AMOUNT("max_stream",   max_stream,        UNIT_BYTES,     1,           BYTES_MAX),

	{ KEY("user", read_user, user) },
	{ KEY("cwd", read_path, cwd) },
	{ KEY("env", read_env, env) },
	{ KEY("env_allow", read_texts, env_allow), .check = check_env_allow },
	{ KEY("mounts", read_mounts, mounts) },
	{ KEY("seccomp", read_choice, seccomp), CHOICES("default", "debug") },
	{ KEY("allow_unenforced", read_flags, allow_unenforced), .choices = gap_names },

	{ .name = "egress", .read = read_reserved },
	{ .name = "pool", .read = read_reserved, CHOICES("0") },
	{ .name = "reuse", .read = read_reserved, CHOICES("never") },
	{ 0 },
};
/* clang-format on */

static int check_backend(struct reader *reader, const struct node *node,
			 const struct profile *profile)
{
	static const char *const engine_keys[] = { "socket", "images", "pull", "registry_auth" };

	if (profile->backend == BACKEND_DOCKER && !profile->images.count)
		return reader_fail(
			reader, node,
			"the docker backend needs `images`; `backend: local` needs none");
	for (size_t i = 0; profile->backend == BACKEND_LOCAL && i < COUNT(engine_keys); i++) {
		const struct node *stray = document_child(node, engine_keys[i]);

		if (stray)
			return reader_fail(reader, stray,
					   "the local backend has no use for this key");
	}
	return 0;
}

int profile_read(struct reader *reader, const struct node *node, struct profile *profile)
{
	*profile = (struct profile){
		.name = node->key,
		.backend = BACKEND_DOCKER,
		.socket = "/var/run/docker.sock",
		.limits = { .memory = 512 * MIB,
			    .millicpus = 1000,
			    .pids = 128,
			    .open_files = 4096 },
		.max_timeout_ms = HOUR_MS,
		.max_lifetime_ms = 24 * HOUR_MS,
		.idle_ms = 15 * MINUTE_MS,
		.max_output = MIB,
		.max_stream = 4 * GIB,
		.cwd = SANDBOX_WORKSPACE,
	};
	if (read_map(reader, node, profile_keys, profile) < 0 ||
	    check_backend(reader, node, profile) < 0)
		return -1;
	if (profile->env.count + profile->env_allow.count > VARIABLES_MAX)
		return reader_fail(reader, node, "env and env_allow are over the limit of %d names",
				   VARIABLES_MAX);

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
