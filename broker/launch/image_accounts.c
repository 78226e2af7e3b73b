#include "broker/launch/image_accounts.h"

#include <stdio.h>
#include <tar.h>

#include "broker/launch/cache.h"
#include "broker/launch/launcher.h"

/* Of a tar header. */
#define BLOCK_BYTES ((size_t)512)
#define SIZE_AT 124
#define SIZE_DIGITS 12
#define TYPE_AT 156

#define ARCHIVE_BYTES_MAX (ACCOUNT_LIST_BYTES_MAX + 16 * KIB)

/* The first regular file's content. Other entries may describe it, or it may be a link. */
static struct slice content_of(struct slice archive)
{
	while (archive.size >= BLOCK_BYTES) {
		uint8_t type = archive.bytes[TYPE_AT];
		size_t size =
			strtoul(FORMAT("%.*s", SIZE_DIGITS, archive.bytes + SIZE_AT), NULL, 8);

		archive = slice_after(archive, BLOCK_BYTES);
		if (size > MIN(archive.size, ACCOUNT_LIST_BYTES_MAX) || type == DIRTYPE)
			break;
		if (type == REGTYPE)
			return (struct slice){ archive.bytes, size };
		archive = slice_after(archive, MIN(roundup(size, BLOCK_BYTES), archive.size));
	}
	return slice_of_text("");
}

/* Returns whether the answer holds for good. */
static bool fetch(const struct engine *engine, const char *id, size_t file, struct buffer *list)
{
	const char *path =
		FORMAT("/containers/cordon-%s/archive?path=%s", id, identity_paths[file]);
	const struct engine_request request = { "GET", path, .interruptible = true };
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	struct error err;
	int more = 1;

	if (engine_open(engine, request, &reply, &err) < 0)
		return reply.status == 404;
	while (more > 0 && buffer_size(&reply.body) < ARCHIVE_BYTES_MAX)
		more = engine_read(&reply, &err);

	struct slice content = content_of(buffer_slice(&reply.body));

	return more >= 0 && buffer_append(list, content.bytes, content.size) == 0;
}

static bool recall(const char *path, struct buffer *list)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

	return fd >= 0 && read_all(fd, list, ACCOUNT_LIST_BYTES_MAX) == 0;
}

/* It gets its name only once it is whole. */
static void remember(const char *cache, const char *path, const struct buffer *list)
{
	AUTO_FD int fd = open(cache, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	if (fd >= 0 && write_all(fd, buffer_bytes(list), buffer_size(list)) == 0 &&
	    fsync(fd) == 0 &&
	    linkat(AT_FDCWD, FORMAT("/proc/self/fd/%d", fd), AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
		return;
}

/* A volume that is not covered would be filled from the image. */
static json_t *bare_container(const struct launch *launch, const json_t *image)
{
	json_t *covered = json_object(), *unused;
	const char *path;

	json_object_foreach((json_t *)unconst(json_at(image, "Config", "Volumes")), path, unused)
		json_object_set_new(covered, path, json_string(""));
	return json_pack("{ss s[s] s{ss ss} s{ss so}}", "Image", text_at(image, "Id"), "Entrypoint",
			 "/", "Labels", "cordon.server", launch->server_id, "cordon.sandbox",
			 launch->id, "HostConfig", "NetworkMode", "none", "Tmpfs", covered);
}

int image_accounts_find(const struct engine *engine, const struct launch *launch,
			const json_t *image, struct buffer lists[static ACCOUNT_LISTS],
			struct error *err)
{
	const char *id = text_at(image, "Id");
	char cache[PATH_MAX], paths[ACCOUNT_LISTS][PATH_MAX] = { "" };
	bool has_cache = text_is_made_of(id, CHARS_ALNUM ":") && cache_find(launch, cache) == 0;
	bool is_known = has_cache;

	for (size_t i = 0; has_cache && i < ACCOUNT_LISTS; i++)
		is_known &= path_format(paths[i], "%s/%s-%s", cache, identity_name(i), id) == 0 &&
			    recall(paths[i], &lists[i]);
	if (is_known)
		return 0;

	AUTO_JSON json_t *settings = bare_container(launch, image);
	const struct engine_request create = {
		"POST", FORMAT("/containers/create?name=cordon-%s", launch->id), settings
	};
	const struct engine_request removal = { "DELETE",
						FORMAT("/containers/cordon-%s?v=1", launch->id) };
	int status = settings ? engine_call(engine, create, NULL, err) : error_no_memory(err);

	if (!engine_succeeded(status))
		return status < 0 ? -1 : 0;
	for (size_t i = 0; i < ACCOUNT_LISTS; i++) {
		buffer_done(&lists[i]);
		if (fetch(engine, launch->id, i, &lists[i]) && has_cache)
			remember(cache, paths[i], &lists[i]);
	}
	return engine_succeeded(engine_call(engine, removal, NULL, err)) ? 0 : -1;
}
