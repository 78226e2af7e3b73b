#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/base/units.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

struct packer {
	char name[PATH_MAX]; /* of the current entry, in the archive */
	uint64_t size, max_bytes;
	struct error *err;
	bool has_failed; /* nothing more is then written, and the first error stays */
};

static const uint8_t zeros[2 * TAR_BLOCK];

/* From errno. */
static void fail(struct packer *packer)
{
	if (!packer->has_failed)
		packer->has_failed = file_error(packer->err, packer->name);
}

/* Whether so much more may be written. */
static bool account(struct packer *packer, uint64_t size)
{
	if (!packer->has_failed && (packer->size += size) > packer->max_bytes)
		packer->has_failed = error_set(packer->err, ERR_TOO_LARGE,
					       "path: the archive is over the max_stream of %s",
					       QUANTITY(UNIT_BYTES, packer->max_bytes));
	return !packer->has_failed;
}

static void emit(struct packer *packer, const void *bytes, size_t size)
{
	if (account(packer, size) && write_all(STDOUT_FILENO, bytes, size) < 0)
		fail(packer);
}

/* Octal if it fits; otherwise GNU's base 256, marked by the top bit. */
static void put_number(char *field, size_t width, uint64_t value)
{
	bool is_octal = value >> (3 * (width - 1)) == 0;

	for (size_t at = width - is_octal; at--; value >>= is_octal ? 3 : 8)
		field[at] = (char)(is_octal ? '0' + (value & 7) : value & 0xff);
	if (!is_octal)
		field[0] = (char)0x80;
}

static void emit_header(struct packer *packer, enum tar_type type, const struct stat *status,
			uint64_t size, const char *link)
{
	struct tar_header header = { .type = (char)type, .magic = "ustar  " };

	memcpy(header.name, packer->name, strnlen(packer->name, sizeof(header.name)));
	memcpy(header.link, link, strnlen(link, sizeof(header.link)));
	put_number(header.mode, sizeof(header.mode), status->st_mode & 0777);
	put_number(header.uid, sizeof(header.uid), 0);
	put_number(header.gid, sizeof(header.gid), 0);
	put_number(header.size, sizeof(header.size), size);
	put_number(header.mtime, sizeof(header.mtime), (uint64_t)MAX(status->st_mtime, 0));
	put_number(header.checksum, sizeof(header.checksum), tar_checksum(header));
	emit(packer, &header, sizeof(header));
}

static void emit_extension(struct packer *packer, enum tar_type type, const char *text, size_t size)
{
	emit_header(packer, type, &(struct stat){ 0 }, size, "");
	emit(packer, text, size);
	emit(packer, zeros, tar_padding(size));
}

static void emit_entry(struct packer *packer, enum tar_type type, const struct stat *status,
		       const char *link)
{
	const size_t room = sizeof(((struct tar_header *)0)->name);

	/* make compares fractions of a second. The record's first two digits are its own length. */
	if (status->st_mtim.tv_nsec && status->st_mtime >= 0) {
		const char *rest = FORMAT(" mtime=%jd.%09ld\n", (intmax_t)status->st_mtime,
					  status->st_mtim.tv_nsec);
		size_t size = 2 + strlen(rest);

		emit_extension(packer, TAR_PAX, FORMAT("%zu%s", size, rest), size);
	}
	if (strlen(packer->name) >= room)
		emit_extension(packer, TAR_LONG_NAME, packer->name, strlen(packer->name) + 1);
	if (strlen(link) >= room)
		emit_extension(packer, TAR_LONG_LINK, link, strlen(link) + 1);
	emit_header(packer, type, status, type == TAR_FILE ? (uint64_t)status->st_size : 0, link);
}

static void pack_file(struct packer *packer, int dir, const char *name, const struct stat *status)
{
	AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	uint64_t size = (uint64_t)status->st_size;

	if (fd < 0)
		fail(packer);
	if (account(packer, size))
		emit_entry(packer, TAR_FILE, status, "");

	int64_t copied = packer->has_failed ? -1 : file_copy(fd, STDOUT_FILENO, size);

	if (copied < 0)
		fail(packer);
	else if ((uint64_t)copied < size)
		packer->has_failed =
			error_set(packer->err, ERR_CONFLICT,
				  "path: %.700s shrank while it was read", packer->name);
	emit(packer, zeros, tar_padding(size));
}

static void pack_entry(struct packer *packer, int dir, const char *name, int stat_flags);

/* The length of a name bounds the depth. */
static void pack_directory(struct packer *packer, int parent, const char *name,
			   const struct stat *status)
{
	AUTO_FD int dir = openat(parent, name, O_RDONLY | O_DIRECTORY);
	size_t length = strlen(packer->name), room = sizeof(packer->name) - length;
	struct dirent **entries = NULL;
	int count = dir < 0 ? -1 : scandirat(dir, ".", &entries, file_is_not_dots, alphasort);

	if (count < 0)
		fail(packer);
	emit_entry(packer, TAR_DIRECTORY, status, "");
	for (int i = 0; i < count; i++) {
		const char *child = entries[i]->d_name;

		if ((size_t)snprintf(packer->name + length, room, "/%s", child) >= room) {
			errno = ENAMETOOLONG;
			fail(packer);
		}
		if (!packer->has_failed)
			pack_entry(packer, dir, child, AT_SYMLINK_NOFOLLOW);
		free(entries[i]);
	}
	free(entries);
}

/* Sockets and devices have no content to copy. */
static void pack_entry(struct packer *packer, int dir, const char *name, int stat_flags)
{
	static char target[PATH_MAX];
	struct stat status;
	ssize_t length = 0;

	if (fstatat(dir, name, &status, stat_flags) < 0 ||
	    (S_ISLNK(status.st_mode) &&
	     (length = readlinkat(dir, name, target, sizeof(target) - 1)) < 0)) {
		packer->has_failed = file_error(packer->err, dir == AT_FDCWD ? name : packer->name);
		return;
	}
	target[length] = '\0';
	if (S_ISREG(status.st_mode))
		pack_file(packer, dir, name, &status);
	else if (S_ISDIR(status.st_mode))
		pack_directory(packer, dir, name, &status);
	else if (S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode))
		emit_entry(packer, S_ISLNK(status.st_mode) ? TAR_SYMLINK : TAR_FIFO, &status,
			   target);
}

int tar_pack(const char *path, uint64_t max_bytes, struct error *err)
{
	struct packer packer = { .max_bytes = max_bytes, .err = err };
	const char *last = basename(FORMAT("%s", path));

	path_format(packer.name, "%s", streq(last, "/") || streq(last, "..") ? "." : last);
	pack_entry(&packer, AT_FDCWD, path, 0);
	emit(&packer, zeros, sizeof(zeros));
	return packer.has_failed ? -1 : 0;
}
