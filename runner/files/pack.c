#include <stdio.h>
#include <sys/stat.h>

#include "common/base/units.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

struct packer {
	char name[PATH_MAX]; /* of the current entry, in the archive */
	uint64_t size, max_bytes;
	struct error *err;
};

static const uint8_t zeros[2 * TAR_BLOCK];

static int account(struct packer *packer, uint64_t size)
{
	packer->size += size;
	if (packer->size <= packer->max_bytes)
		return 0;
	return error_set(packer->err, ERR_TOO_LARGE,
			 "path: the archive is over the max_stream of %s",
			 QUANTITY(UNIT_BYTES, packer->max_bytes));
}

static int emit(struct packer *packer, const void *bytes, size_t size)
{
	if (account(packer, size) < 0)
		return -1;
	return write_all(STDOUT_FILENO, bytes, size) < 0 ? file_error(packer->err, packer->name)
							 : 0;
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

static int emit_header(struct packer *packer, enum tar_type type, const struct stat *status,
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
	return emit(packer, &header, sizeof(header));
}

static int emit_extension(struct packer *packer, enum tar_type type, const char *text, size_t size)
{
	if (emit_header(packer, type, &(struct stat){ 0 }, size, "") < 0 ||
	    emit(packer, text, size) < 0)
		return -1;
	return emit(packer, zeros, tar_padding(size));
}

static int emit_if_long(struct packer *packer, enum tar_type type, const char *text)
{
	size_t size = strlen(text) + 1;

	return size <= sizeof(((struct tar_header *)0)->name)
		       ? 0
		       : emit_extension(packer, type, text, size);
}

/* make compares fractions of a second. The record's first two digits are its own length. */
static int emit_if_fraction(struct packer *packer, struct timespec time)
{
	char rest[48], record[64];

	if (!time.tv_nsec || time.tv_sec < 0)
		return 0;

	int size = 2 + snprintf(rest, sizeof(rest), " mtime=%jd.%09ld\n", (intmax_t)time.tv_sec,
				time.tv_nsec);

	snprintf(record, sizeof(record), "%d%s", size, rest);
	return emit_extension(packer, TAR_PAX, record, (size_t)size);
}

static int emit_entry(struct packer *packer, enum tar_type type, const struct stat *status,
		      const char *link)
{
	if (emit_if_fraction(packer, status->st_mtim) < 0 ||
	    emit_if_long(packer, TAR_LONG_NAME, packer->name) < 0 ||
	    emit_if_long(packer, TAR_LONG_LINK, link) < 0)
		return -1;
	return emit_header(packer, type, status, type == TAR_FILE ? (uint64_t)status->st_size : 0,
			   link);
}

static int pack_file(struct packer *packer, int dir, const char *name, const struct stat *status)
{
	AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	uint64_t size = (uint64_t)status->st_size;

	if (fd < 0)
		return file_error(packer->err, packer->name);
	if (account(packer, size) < 0 || emit_entry(packer, TAR_FILE, status, "") < 0)
		return -1;

	int64_t copied = file_copy(fd, STDOUT_FILENO, size);

	if (copied < 0)
		return file_error(packer->err, packer->name);
	if ((uint64_t)copied < size)
		return error_set(packer->err, ERR_CONFLICT, "path: %.700s shrank while it was read",
				 packer->name);
	return emit(packer, zeros, tar_padding(size));
}

static int pack_symlink(struct packer *packer, int dir, const char *name, const struct stat *status)
{
	char target[PATH_MAX] = "";

	if (readlinkat(dir, name, target, sizeof(target) - 1) < 0)
		return file_error(packer->err, packer->name);
	return emit_entry(packer, TAR_SYMLINK, status, target);
}

static int pack_entry(struct packer *packer, int dir, const char *name, int stat_flags);

/* The length of a name bounds the depth. */
static int pack_directory(struct packer *packer, int parent, const char *name,
			  const struct stat *status)
{
	AUTO_FD int dir = openat(parent, name, O_RDONLY | O_DIRECTORY);
	size_t length = strlen(packer->name), room = sizeof(packer->name) - length;
	struct dirent **entries;
	int count = dir < 0 ? -1 : scandirat(dir, ".", &entries, file_is_not_dots, alphasort);

	if (count < 0)
		return file_error(packer->err, packer->name);

	int result = emit_entry(packer, TAR_DIRECTORY, status, "");

	for (int i = 0; i < count; i++) {
		const char *child = entries[i]->d_name;

		if (result == 0 &&
		    (size_t)snprintf(packer->name + length, room, "/%s", child) >= room) {
			errno = ENAMETOOLONG;
			result = file_error(packer->err, packer->name);
		}
		if (result == 0)
			result = pack_entry(packer, dir, child, AT_SYMLINK_NOFOLLOW);
		free(entries[i]);
	}
	free(entries);
	return result;
}

static int pack_entry(struct packer *packer, int dir, const char *name, int stat_flags)
{
	struct stat status;

	if (fstatat(dir, name, &status, stat_flags) < 0)
		return file_error(packer->err, dir == AT_FDCWD ? name : packer->name);
	switch (status.st_mode & S_IFMT) {
	case S_IFREG:
		return pack_file(packer, dir, name, &status);
	case S_IFDIR:
		return pack_directory(packer, dir, name, &status);
	case S_IFLNK:
		return pack_symlink(packer, dir, name, &status);
	case S_IFIFO:
		return emit_entry(packer, TAR_FIFO, &status, "");
	default: /* sockets and devices have no content to copy */
		return 0;
	}
}

int tar_pack(const char *path, uint64_t max_bytes, struct error *err)
{
	struct packer packer = { .max_bytes = max_bytes, .err = err };
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	path_format(packer.name, "%.*s", (int)(end - start), path + start);
	if (!*packer.name || streq(packer.name, ".."))
		path_format(packer.name, ".");
	if (pack_entry(&packer, AT_FDCWD, path, 0) < 0)
		return -1;
	return emit(&packer, zeros, sizeof(zeros));
}
