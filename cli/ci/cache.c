#include "cli/ci/cache.h"

#include <dirent.h>
#include <sys/stat.h>

#include "cli/ci/artifacts.h"
#include "cli/ci/notes.h"
#include "cli/client.h"
#include "cli/key.h"
#include "cli/tree.h"
#include "common/base/io.h"
#include "common/base/log.h"

/* The number is the version of the store's format. */
#define STORE "cordon/ci-1"

#define DEFAULT_MAX_BYTES (2 * GIB)
#define UNUSED_MAX_S (INT64_C(30) * 24 * 60 * 60)

/* A shell has usually turned ~ into the home that it knows. */
static const char *below_home(const char *path)
{
	const char *home = getenv("HOME") ?: "";

	return after_prefix(path, "~/")
		       ?: path_is_clean(home) && path_is_within(path, home)
			  ? path + strlen(home) + strspn(path + strlen(home), "/")
			  : NULL;
}

void cache_resolve(struct options *options)
{
	for (size_t i = 0; i < options->caches.count; i++) {
		const char *asked = options->caches.items[i], *top = SANDBOX_WORKSPACE;
		const char *path = after_prefix(asked, "~/") ? NULL : path_in_checkout(asked);

		if (!path && below_home(asked)) {
			path = path_in_checkout(below_home(asked));
			top = "~";
		}
		if (!path)
			fatal("--cache: \"%.200s\" is not a folder below the checkout or below ~",
			      asked);
		options->caches.items[i] = xasprintf("%s/%s", top, path);
	}
}

static int find_store(char store[static PATH_MAX], struct error *err)
{
	char caches[PATH_MAX];

	if (path_of_cache_home(caches) < 0)
		return error_set(err, ERR_INVALID,
				 "there is no HOME or XDG_CACHE_HOME to keep it in");
	if (path_format(store, "%s/" STORE, caches) < 0 || path_make_directories(store, 0700) < 0)
		return error_sys(err, "make %s", store);
	return 0;
}

static const char *find_file(const struct options *options, const char *folder, struct error *err)
{
	const char *owner = options->cache_key ?: working_directory();
	AUTO_FREE char *identity = xasprintf("%c%zu %s%s", options->cache_key ? 'k' : 'c',
					     strlen(owner), owner, folder);
	char store[PATH_MAX];

	if (find_store(store, err) < 0)
		return NULL;
	return xasprintf("%s/%s.tar", store, key_hash(identity).text + strlen("sha256:"));
}

static int restore(const struct options *options, const char *sandbox, const char *folder,
		   struct error *err)
{
	const char *path;

	if (note_is_there(sandbox, "cache", folder))
		return 0;
	/* Merged with the checkout's files, it could replace them, or write through their links. */
	if (!tree_is_missing(sandbox, folder))
		return error_set(err, ERR_CONFLICT,
				 "the checkout or an earlier step has that path already, so it "
				 "will not be saved either");
	if (!(path = find_file(options, folder, err)) ||
	    note_write(sandbox, "cache", folder, err) < 0)
		return -1;

	AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);
	const struct request upload = { "PUT", sandbox, .path = "/archive", .file = folder,
					.fd = &file };

	if (file < 0)
		return errno == ENOENT ? 0 : error_sys(err, "open %s", path);
	futimens(file, NULL);
	if (client_send(&upload, err) == 0)
		return 0;
	/* Otherwise a partly restored cache could fail every step, and never be replaced. */
	unlink(path);
	return -1;
}

static int save(const struct options *options, const char *sandbox, const char *folder,
		struct error *err)
{
	const char *path;

	if (!note_is_there(sandbox, "cache", folder))
		return 0;
	if (!(path = find_file(options, folder, err)))
		return -1;
	if (!tree_is_directory(sandbox, folder))
		return error_set(err, ERR_NOT_FOUND, "the job made no such folder");

	AUTO_FREE char *draft = xasprintf("%s.XXXXXX", path);
	AUTO_FD int file = mkostemp(draft, O_CLOEXEC);

	if (file < 0)
		return error_sys(err, "write %s", path);
	if (tree_fetch(sandbox, FORMAT("%s/.", folder), file,
		       options->max_cache ?: DEFAULT_MAX_BYTES, err) == 0 &&
	    (rename(draft, path) == 0 || error_sys(err, "write %s", path) == 0))
		return 0;
	unlink(draft);
	return after_prefix(err->message, "it is over") ? error_append(err, "; see --max-cache")
							: -1;
}

static void remove_unused(void)
{
	char store[PATH_MAX];
	struct error reported_by_save;
	struct stat status;
	DIR *listing = find_store(store, &reported_by_save) < 0 ? NULL : opendir(store);

	if (!listing)
		return;
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (strstr(entry->d_name, ".tar") &&
		    fstatat(dirfd(listing), entry->d_name, &status, 0) == 0 &&
		    status.st_mtime < time(NULL) - UNUSED_MAX_S)
			unlinkat(dirfd(listing), entry->d_name, 0);
	closedir(listing);
}

void cache_restore(const struct options *options, const char *sandbox)
{
	struct error err;

	for (size_t i = 0; i < options->caches.count; i++)
		if (restore(options, sandbox, options->caches.items[i], &err) < 0)
			log_line("warning: cache %s was not restored: %s", options->caches.items[i],
				 err.message);
}

void cache_save(const struct options *options, const char *sandbox)
{
	struct error err;

	for (size_t i = 0; i < options->caches.count; i++)
		if (save(options, sandbox, options->caches.items[i], &err) < 0)
			log_line("warning: cache %s was not saved: %s", options->caches.items[i],
				 err.message);
	if (options->caches.count)
		remove_unused();
}
