#include "broker/launch/local/etc.h"

#include <fnmatch.h>
#include <fts.h>
#include <glob.h>
#include <libgen.h>
#include <nettle/md5.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "broker/launch/cache.h"
#include "broker/launch/directory.h"

/* The first has the digests of packages' settings, and the rest those of their other files. */
#define DPKG_STATUS "/var/lib/dpkg/status"
#define DPKG_LISTS "/var/lib/dpkg/info/*.md5sums"

#define COPY_PREFIX "etc-"
#define FILE_BYTES_MAX MIB

static bool is_left_out(const char *path)
{
	static const char *const patterns[] = {
		/* A site's own package may put its passwords in these. */
		"/etc/apt", "/etc/pip.conf", "/etc/*npmrc", "/etc/gitconfig", "/etc/environment*",
		"/etc/maven/settings.xml",
		/* These say where the host is, and what it runs for whom. */
		"/etc/localtime", "/etc/systemd", "/etc/rc?.d", "/etc/cron*",
		/* Thousands of links, which layout.c mounts. */
		"/etc/alternatives", "/etc/ssl/certs"
	};

	for (size_t i = 0; i < COUNT(patterns); i++)
		if (fnmatch(patterns[i], path, 0) == 0)
			return true;
	return false;
}

/* A line is "DIGEST  PATH" in a list, and " PATH DIGEST" in the status. */
static int add_digests(struct buffer *digests, const char *path)
{
	FILE *file = fopen(path, "re");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0, size;
	int failed = !file;

	while (!failed && getline(&line, &capacity, file) > 0) {
		const char *setting = after_prefix(line, " /etc/");
		const char *hex = setting && strchr(setting, ' ') ? strchr(setting, ' ') + 1 : line;
		uint8_t digest[MD5_DIGEST_SIZE];

		if (sodium_hex2bin(digest, sizeof(digest), hex, strnlen(hex, 2 * sizeof(digest)),
				   NULL, &size, NULL) == 0 &&
		    size == sizeof(digest))
			failed = buffer_append(digests, digest, size);
	}
	if (file)
		fclose(file);
	return failed ? -1 : 0;
}

static int by_digest(const void *a, const void *b)
{
	return memcmp(a, b, MD5_DIGEST_SIZE);
}

static int read_digests(struct buffer *digests)
{
	int failed = add_digests(digests, DPKG_STATUS);
	glob_t lists;

	if (glob(DPKG_LISTS, GLOB_NOSORT, NULL, &lists) == 0) {
		for (char **path = lists.gl_pathv; *path; path++)
			failed |= add_digests(digests, *path);
		globfree(&lists);
	}
	qsort(unconst(buffer_bytes(digests)), buffer_size(digests) / MD5_DIGEST_SIZE,
	      MD5_DIGEST_SIZE, by_digest);
	return failed;
}

/* An empty file has nothing to show but its name. MD5 will do, since no secret matches by chance.
 */
static bool read_if_shipped(const char *path, const struct buffer *digests, struct buffer *content)
{
	uint8_t digest[MD5_DIGEST_SIZE];
	struct md5_ctx hash;
	struct stat status;

	if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH))
		return false;

	AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 || read_all(fd, content, FILE_BYTES_MAX) < 0 || !buffer_size(content))
		return false;
	md5_init(&hash);
	md5_update(&hash, buffer_size(content), buffer_bytes(content));
	md5_digest(&hash, sizeof(digest), digest);
	return bsearch(digest, buffer_bytes(digests), buffer_size(digests) / MD5_DIGEST_SIZE,
		       MD5_DIGEST_SIZE, by_digest);
}

/* A link is kept if it leads into /usr or to such a file, and then leads straight there. */
static int copy_if_shipped(const FTSENT *entry, const char *top, const struct buffer *digests)
{
	AUTO_BUFFER struct buffer content = { 0 };
	const char *copy = FORMAT("%s%s", top, entry->fts_path);
	bool is_link = entry->fts_info == FTS_SL;
	char real[PATH_MAX];

	if (is_link ? !realpath(entry->fts_path, real) ||
			      !(path_is_within(real, "/usr") ||
				(path_is_within(real, "/etc") &&
				 read_if_shipped(real, digests, &content)))
		    : !read_if_shipped(entry->fts_path, digests, &content))
		return 0;
	if (path_make_directories(dirname(FORMAT("%s", copy)), 0755) < 0)
		return -1;
	if (is_link)
		return symlink(real, copy);

	AUTO_FD int fd = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			      entry->fts_statp->st_mode & 0755);

	return fd < 0 ? -1 : write_all(fd, buffer_bytes(&content), buffer_size(&content));
}

static int make_copies(const char *top)
{
	AUTO_BUFFER struct buffer digests = { 0 };
	FTS *tree = fts_open((char *[]){ unconst("/etc"), NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	mode_t mask = umask(022);
	bool failed = !tree || read_digests(&digests) < 0 || mkdir(top, 0755) < 0;

	for (FTSENT *entry; !failed && (entry = fts_read(tree));)
		if (is_left_out(entry->fts_path) ||
		    (entry->fts_info == FTS_D && !(entry->fts_statp->st_mode & S_IXOTH)))
			fts_set(tree, entry, FTS_SKIP);
		else if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
			failed = copy_if_shipped(entry, top, &digests) < 0;
	umask(mask);
	if (tree)
		fts_close(tree);
	return failed ? -1 : 0;
}

/* Returns the directory, or -1 if it is missing or was removed just before the lock. */
static int lock_directory(const char *path, int how)
{
	AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (dir < 0 || flock(dir, how) < 0 || fstat(dir, &status) < 0 || !status.st_nlink)
		return -1;
	return fd_take(&dir);
}

static void remove_unused(const char *cache)
{
	glob_t found;

	if (glob(FORMAT("%s/" COPY_PREFIX "*", cache), 0, NULL, &found) != 0)
		return;
	for (char **path = found.gl_pathv; *path; path++) {
		AUTO_FD int unused = lock_directory(*path, LOCK_EX | LOCK_NB);

		if (unused >= 0)
			directory_remove_tree(*path, &(struct error){ 0 });
	}
	globfree(&found);
}

/* One launcher does the work, and the others wait for it. */
static int renew(const char *cache, const char *path)
{
	const char *draft = FORMAT("%s/" COPY_PREFIX "draft", cache);
	AUTO_FD int turn = lock_directory(cache, LOCK_EX);

	if (turn >= 0 && access(path, F_OK) < 0) {
		remove_unused(cache);
		if (make_copies(draft) < 0 || rename(draft, path) < 0)
			return -1;
	}
	return lock_directory(path, LOCK_SH);
}

/* They last until a package changes; and until a restart, since nothing flushes them. */
void etc_provide(const struct launch *launch, char path[static PATH_MAX])
{
	char cache[PATH_MAX], boot[9];
	struct stat packages;

	if (stat(DPKG_STATUS, &packages) < 0 || cache_find(launch, cache) < 0 ||
	    file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof(boot)) < 0 ||
	    path_format(path, "%s/" COPY_PREFIX "%s-%jd.%ld", cache, boot,
			(intmax_t)packages.st_ctim.tv_sec, packages.st_ctim.tv_nsec) < 0 ||
	    (lock_directory(path, LOCK_SH) < 0 && renew(cache, path) < 0))
		*path = '\0';
}
