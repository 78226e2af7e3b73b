#include "runner/files/transfer.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/units.h"
#include "common/wire/entries.h"
#include "runner/files/change.h"
#include "runner/files/entries.h"
#include "runner/files/file.h"
#include "runner/files/snapshot.h"
#include "runner/files/tar.h"
#include "runner/jobs/account.h"

static int read_file(const char *path, uint64_t max_bytes, struct error *err)
{
	/* Opening a FIFO would otherwise wait for a writer. */
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return file_error(err, path);
	if (!S_ISREG(status.st_mode))
		return error_set(err, ERR_CONFLICT, "path: %s is %s", path,
				 S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
	if ((uint64_t)status.st_size > max_bytes)
		return error_set(err, ERR_TOO_LARGE, "path: %s has %s, over the max_stream of %s",
				 path, QUANTITY(UNIT_BYTES, (uint64_t)status.st_size),
				 QUANTITY(UNIT_BYTES, max_bytes));

	/* One byte more than may be sent, so that a file that grew shows as truncated. */
	int64_t copied = file_copy(fd, STDOUT_FILENO, max_bytes + 1);
	struct stat after;

	if (copied < 0 || fstat(fd, &after) < 0)
		return file_error(err, path);
	/* The kernel's own files have less than their sizes say, and those never change. */
	if (copied < status.st_size &&
	    (after.st_size != status.st_size ||
	     memcmp(&after.st_mtim, &status.st_mtim, sizeof(after.st_mtim)) != 0))
		return error_set(err, ERR_CONFLICT, "path: %.700s shrank while it was read", path);
	return 0;
}

static int fill_with_metadata(int fd, const void *context)
{
	const struct strings *metadata = context;

	for (size_t i = 0; i < metadata->count; i++) {
		const char *item = metadata->items[i], *equals = strchrnul(item, '=');
		const char *value = equals + (*equals == '=');

		if (fsetxattr(fd, FORMAT(METADATA_PREFIX "%.*s", (int)(equals - item), item), value,
			      strlen(value), 0) < 0)
			return -1;
	}
	return file_fill_from_input(fd, NULL);
}

static int write_file(const char *path, const struct strings *metadata, struct error *err)
{
	if (file_replace(path, fill_with_metadata, metadata) == 0)
		return 0;
	if (metadata->count && (errno == EOPNOTSUPP || errno == ERANGE))
		return error_set(
			err, ERR_INVALID, "metadata: %s",
			errno == ERANGE
				? "a name is too long"
				: "this folder cannot hold any; one under `scratch: disk` can");
	if (errno == ENXIO)
		return error_set(err, ERR_CONFLICT, "path: %s is not a regular file", path);
	return file_write_error(err, path);
}

int transfer_run(const struct file_request *request, struct error *err)
{
	char path[PATH_MAX], to[PATH_MAX];

	if (account_applies(request->owner, request->owner_is_optional) &&
	    account_own_files(request->owner, err) < 0)
		return -1;
	if (file_expand_home(request->path, path) < 0 || file_expand_home(request->to, to) < 0)
		return file_error(err, request->path);
	switch ((enum file_op)request->op) {
	case FILE_READ:
		return read_file(path, request->max_bytes, err);
	case FILE_WRITE:
		return write_file(path, &request->metadata, err);
	case FILE_PACK:
		return tar_pack(path, request->max_bytes, err);
	case FILE_UNPACK:
	case FILE_COPY:
		return tar_unpack(
			path, (struct unpacking){ .keeps_types = request->op == FILE_COPY }, err);
	case FILE_LIST:
		return entries_list(path, request->depth, err);
	case FILE_STAT:
		return entries_stat(path, err);
	case FILE_DELETE:
		return change_delete(path, err);
	case FILE_MOVE:
		return change_move(path, to, err);
	case FILE_MKDIR:
		return change_make_directory(path, err);
	case FILE_PAUSE:
		return snapshot_pause(err);
	case FILE_SAVE:
		return snapshot_save(err);
	case FILE_RESTORE:
		return snapshot_restore(err);
	case FILE_OP_COUNT:
		break;
	}
	abort();
}
