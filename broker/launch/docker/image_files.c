#include "broker/launch/docker/image_files.h"

#include <stdio.h>
#include <tar.h>

#include "broker/launch/cache.h"
#include "broker/launch/launcher.h"
#include "common/base/units.h"
#include "common/wire/image_store.h"
#include "common/wire/scratch.h"

/* Of a tar header. */
#define BLOCK_BYTES ((size_t)512)
#define SIZE_AT 124
#define SIZE_DIGITS 12
#define TYPE_AT 156

#define ARCHIVE_BYTES_MAX (ACCOUNT_LIST_BYTES_MAX + 16 * KIB)

/* Enough for the headers of a directory and its first entry. */
#define START_BYTES (32 * KIB)

/* Gives the next entry's type and content, or false. Other entries may describe it. */
static bool next_entry(struct slice *archive, uint8_t *type, struct slice *content)
{
	do {
		if (archive->size < BLOCK_BYTES || !*archive->bytes)
			return false;

		size_t size =
			strtoul(FORMAT("%.*s", SIZE_DIGITS, archive->bytes + SIZE_AT), NULL, 8);

		*type = archive->bytes[TYPE_AT];
		*archive = slice_after(*archive, BLOCK_BYTES);
		*content = (struct slice){ archive->bytes, MIN(size, archive->size) };
		*archive = slice_after(*archive,
				       MIN(roundup(content->size, BLOCK_BYTES), archive->size));
	} while (*type >= 'A');
	return true;
}

static struct slice content_of(struct slice archive)
{
	struct slice content;
	uint8_t type;

	return next_entry(&archive, &type, &content) && type == REGTYPE &&
			       content.size <= ACCOUNT_LIST_BYTES_MAX
		       ? content
		       : slice_of_text("");
}

static bool is_directory_with_entries(struct slice archive)
{
	struct slice content;
	uint8_t type;

	return next_entry(&archive, &type, &content) && type == DIRTYPE &&
	       next_entry(&archive, &type, &content);
}

/* Reads at least `wanted` bytes of its archive, if it has so many. */
static int open_archive(const struct engine *engine, const char *id, const char *path,
			size_t wanted, struct engine_reply *reply, struct error *err)
{
	AUTO_BUFFER struct buffer url = { 0 };
	int more = buffer_printf(&url, "/containers/cordon-%s/archive?path=", id);

	for (; *path; path++)
		more |= buffer_printf(&url, strchr(CHARS_ALNUM "/.", *path) ? "%c" : "%%%02x",
				      (uint8_t)*path);
	if (more | buffer_append(&url, "", 1))
		return error_no_memory(err);

	const struct engine_request request = { "GET", (const char *)buffer_bytes(&url),
						.interruptible = true };
	int opened = engine_open(engine, request, reply, err);

	/* The reply outlives the URL. */
	reply->request.path = "/archive";
	while (opened == 0 && buffer_size(&reply->body) < wanted &&
	       (more = engine_read(reply, err)) > 0)
		;
	return MIN(more, opened);
}

/* Returns whether the answer holds for good. */
static bool fetch(const struct engine *engine, const char *id, size_t file, struct buffer *list)
{
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	struct error err;

	if (open_archive(engine, id, identity_paths[file], ARCHIVE_BYTES_MAX, &reply, &err) < 0)
		return reply.status == 404;

	struct slice content = content_of(buffer_slice(&reply.body));

	return buffer_append(list, content.bytes, content.size) == 0;
}

/* Leaves `archive` at -1 if the image has nothing there. */
static int fetch_directory(const struct engine *engine, const struct launch *launch,
			   const struct directory *hidden, const char *path, int *archive,
			   struct error *err)
{
	uint64_t room = scratch_size(&launch->limits, hidden->space), size = 0;
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	int more = 1;

	/* A file in the directory's place is an error of the engine's. */
	if (open_archive(engine, launch->id, FORMAT("%s/.", hidden->path), START_BYTES, &reply,
			 err) < 0)
		return reply.status == 404 || strstr(err->message, "not a directory") ? 0 : -1;
	if (!is_directory_with_entries(buffer_slice(&reply.body)))
		return 0;
	if ((*archive = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444)) < 0)
		return error_sys(err, "make %s", path);
	for (; more > 0; more = engine_read(&reply, err)) {
		if ((size += buffer_size(&reply.body)) > room)
			return error_set(
				err, ERR_UNAVAILABLE,
				"image: its files in %.300s are over the %s there; give the "
				"sandbox more room, or mount something there",
				hidden->path, QUANTITY(UNIT_BYTES, room));
		if (write_all(*archive, buffer_bytes(&reply.body), buffer_size(&reply.body)) < 0)
			return error_sys(err, "write %s", path);
		buffer_consume(&reply.body, buffer_size(&reply.body));
		launcher_still_working("still copying the image's files");
	}
	return more;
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

/* An empty file of this name says that the image has nothing in that directory. */
#define EMPTY_MARK(cache, id, hidden)                                                              \
	FORMAT("%s/empty-%s", (cache),                                                             \
	       digest_of(slice_of_text(FORMAT("%s%s", (id), (hidden)->path))).text)

static void drop_hidden(struct directories *hidden, size_t index)
{
	hidden->items[index] = hidden->items[--hidden->count];
}

static int fetch_directories(struct image_files *files, const struct engine *engine,
			     const struct launch *launch, const char *id, const char *cache,
			     const char *directory, struct error *err)
{
	for (size_t i = files->hidden.count; i--;) {
		const struct directory *hidden = &files->hidden.items[i];

		if (fetch_directory(engine, launch, hidden,
				    FORMAT("%s/%s", directory, hidden->name), &files->archives[i],
				    err) < 0)
			return -1;
		if (files->archives[i] >= 0)
			continue;
		if (cache)
			remember(cache, EMPTY_MARK(cache, id, hidden), &(struct buffer){ 0 });
		drop_hidden(&files->hidden, i);
	}
	return 0;
}

int image_files_find(struct image_files *files, const struct engine *engine,
		     const struct launch *launch, const json_t *image, const char *directory,
		     struct error *err)
{
	const char *id = text_at(image, "Id");
	struct buffer *lists = files->accounts;
	char cache[PATH_MAX], paths[ACCOUNT_LISTS][PATH_MAX] = { "" };
	bool has_cache = text_is_made_of(id, CHARS_ALNUM ":") && cache_find(launch, cache) == 0;
	bool is_known = has_cache;

	for (size_t i = 0; has_cache && i < ACCOUNT_LISTS; i++)
		is_known &= path_format(paths[i], "%s/%s-%s", cache, identity_name(i), id) == 0 &&
			    recall(paths[i], &lists[i]);
	for (size_t i = files->hidden.count; i--;)
		if (!files->hidden.items[i].takes_images_files ||
		    (has_cache &&
		     access(EMPTY_MARK(cache, id, &files->hidden.items[i]), F_OK) == 0))
			drop_hidden(&files->hidden, i);
	if (is_known && !files->hidden.count)
		return 0;

	AUTO_JSON json_t *settings = bare_container(launch, image);
	const struct engine_request create = {
		"POST", FORMAT("/containers/create?name=cordon-%s", launch->id), settings
	};
	const struct engine_request removal = { "DELETE",
						FORMAT("/containers/cordon-%s?v=1", launch->id) };
	int status = settings ? engine_call(engine, create, NULL, err) : error_no_memory(err);

	files->may_come_late = status < 0;
	if (!engine_succeeded(status))
		return -1;
	for (size_t i = 0; !is_known && i < ACCOUNT_LISTS; i++) {
		buffer_done(&lists[i]);
		if (fetch(engine, launch->id, i, &lists[i]) && has_cache)
			remember(cache, paths[i], &lists[i]);
	}
	if (fetch_directories(files, engine, launch, id, has_cache ? cache : NULL, directory, err) <
	    0)
		return -1;
	return engine_succeeded(engine_call(engine, removal, NULL, err)) ? 0 : -1;
}

void image_files_empty(struct image_files *files)
{
	for (size_t i = 0; i < DIRECTORIES_MAX; i++)
		if (files->archives[i] >= 0 && ftruncate(files->archives[i], 0) == 0)
			fd_close(&files->archives[i]);
}

void image_files_done(struct image_files *files)
{
	for (size_t i = 0; i < ACCOUNT_LISTS; i++)
		buffer_done(&files->accounts[i]);
	for (size_t i = 0; i < DIRECTORIES_MAX; i++)
		fd_close(&files->archives[i]);
}
