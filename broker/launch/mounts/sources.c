#include "broker/launch/mounts/sources.h"

#include "broker/launch/launcher.h"
#include "common/base/tree.h"
#include <libgen.h>

static struct source sources[SOURCES_MAX];
static size_t count;
static struct arena names;

int source_open(int dir, const char *path, int flags)
{
	return open_resolving(dir, path, flags, RESOLVE_NO_SYMLINKS);
}

static int examine(const char *host, struct stat *status)
{
	AUTO_FD int fd = source_open(AT_FDCWD, host, O_PATH);

	return fd < 0 ? -1 : fstat(fd, status);
}

const struct source *source_at(size_t index)
{
	return index < count ? &sources[index] : NULL;
}

const struct source *source_find(enum source_kind kind, const char *host)
{
	for (size_t i = 0; i < count; i++)
		if (sources[i].kind == kind && streq(sources[i].host, host))
			return &sources[i];
	return NULL;
}

int sources_add(enum source_kind kind, const char *host, struct error *err)
{
	struct stat status = { 0 };

	if (source_find(kind, host))
		return 0;
	if (count == SOURCES_MAX)
		return error_set(
			err, ERR_UNAVAILABLE,
			"the mounts hold too many repositories, sockets and FIFOs to guard, "
			"with %.200s; mount only what jobs need",
			host);
	/* A job that can write above a source could swap it for a link to anywhere. */
	if (kind != COVER_BLANK && examine(host, &status) < 0)
		return errno != ELOOP
			       ? error_sys(err, "mount %s", host)
			       : error_set(err, ERR_UNAVAILABLE,
					   "mount %s: it passes through a symbolic link; name "
					   "the real path",
					   host);
	if (!(host = arena_printf(&names, "%s", host)))
		return error_no_memory(err);
	sources[count++] = (struct source){ kind, host, status.st_dev, status.st_ino };
	return 0;
}

bool path_is_below(const char *path, const char *directory)
{
	return !streq(path, directory) &&
	       (streq(directory, "/") || path_is_within(path, directory));
}

const char *source_path_in(const struct source *cover, const struct launch *launch, size_t mount)
{
	const char *host = launch->mount_hosts.items[mount],
		   *top = launch->mount_paths.items[mount];

	if (cover->kind == SOURCE_MOUNT || !source_find(SOURCE_MOUNT, host) ||
	    !path_is_below(cover->host, host) ||
	    launch_mount_is_writable(launch, mount) == (cover->kind == COVER_BLANK))
		return NULL;

	const char *below = cover->host + (streq(host, "/") ? 0 : strlen(host));
	const char *path = FORMAT("%s%s", top, below);

	/* Another mount may hide it. That is how its owner opens it to jobs. */
	for (size_t i = 0; i < launch->mount_paths.count; i++)
		if (path_is_below(launch->mount_paths.items[i], top) &&
		    path_is_within(path, launch->mount_paths.items[i]))
			return NULL;
	/* Within a read-only cover, an engine would make a pin writable again. */
	for (const struct source *other = sources;
	     cover->kind == COVER_PIN && other < sources + count; other++)
		if (other->kind == COVER_READ_ONLY && path_is_below(other->host, host) &&
		    path_is_within(cover->host, other->host))
			return NULL;
	return below;
}

static int refuse_as_replaced(const char *host, struct error *err)
{
	return error_set(err, ERR_UNAVAILABLE,
			 "mount %.700s: it was replaced while the sandbox started", host);
}

int sources_confirm(struct error *err)
{
	struct stat status;

	for (const struct source *each = sources; each < sources + count; each++)
		if (each->kind != COVER_BLANK &&
		    (examine(each->host, &status) < 0 || status.st_dev != each->device ||
		     status.st_ino != each->inode))
			return refuse_as_replaced(each->host, err);
	return 0;
}

static bool has_changed(const char *path, uint64_t since_unix_ms)
{
	struct stat status;

	return lstat(path, &status) < 0 ||
	       (uint64_t)status.st_ctim.tv_sec * SECOND_MS +
			       (uint64_t)status.st_ctim.tv_nsec / 1000000 >=
		       since_unix_ms;
}

/* A rename sets the time of change of both the file and its directory, and none can set it back. */
int sources_confirm_unmoved(uint64_t since_unix_ms, struct error *err)
{
	for (const struct source *each = sources; each < sources + count; each++) {
		for (char *at = FORMAT("%s", each->host);
		     each->kind != COVER_BLANK && !streq(at, "/");) {
			bool is_suspect = has_changed(at, since_unix_ms);

			at = dirname(at);
			if (is_suspect && has_changed(at, since_unix_ms))
				return refuse_as_replaced(each->host, err);
		}
	}
	return sources_confirm(err);
}
