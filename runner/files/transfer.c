#include "runner/files/transfer.h"

#include <sys/stat.h>

#include "common/base/units.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

#define LINKS_MAX 40

static int require_regular(const struct stat *status, const char *path, struct error *err)
{
	if (S_ISREG(status->st_mode))
		return 0;
	return error_set(err, ERR_CONFLICT, "path: %s is %s", path,
			 S_ISDIR(status->st_mode) ? "a directory" : "not a regular file");
}

static int read_file(const char *path, uint64_t max_bytes, struct error *err)
{
	/* Opening a FIFO would otherwise wait for a writer. */
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return file_error(err, path);
	if (require_regular(&status, path, err) < 0)
		return -1;
	if ((uint64_t)status.st_size > max_bytes)
		return error_set(err, ERR_TOO_LARGE, "path: %s has %s, over the max_stream of %s",
				 path, QUANTITY(UNIT_BYTES, (uint64_t)status.st_size),
				 QUANTITY(UNIT_BYTES, max_bytes));
	/* One byte more than may be sent, so that a file that grew shows as truncated. */
	return file_copy(fd, STDOUT_FILENO, max_bytes + 1) < 0 ? file_error(err, path) : 0;
}

/* Unlike realpath(), this follows a link whose target does not exist yet. */
static int follow_links(const char *path, char out[static PATH_MAX])
{
	char target[PATH_MAX], joined[PATH_MAX];

	if (path_format(out, "%s", path) < 0)
		return -1;
	for (int i = 0; i < LINKS_MAX; i++) {
		ssize_t length = readlink(out, target, sizeof(target) - 1);

		if (length < 0)
			return 0;
		target[length] = '\0';

		const char *slash = strrchr(out, '/');
		int kept = slash && *target != '/' ? (int)(slash + 1 - out) : 0;

		if (path_format(joined, "%.*s%s", kept, out, target) < 0)
			return -1;
		memcpy(out, joined, PATH_MAX);
	}
	errno = ELOOP;
	return -1;
}

static int write_file(const char *path, const volatile uint8_t *input_is_whole, struct error *err)
{
	struct stat old = { .st_mode = 0644 };
	char target[PATH_MAX];
	struct draft draft;

	if (follow_links(path, target) < 0)
		return file_error(err, path);
	if (stat(target, &old) == 0) {
		if (require_regular(&old, path, err) < 0)
			return -1;
		if (access(target, W_OK) < 0)
			return file_error(err, path);
	}
	if (draft_open(&draft, target) < 0)
		return file_write_error(err, path);

	int result = file_copy(STDIN_FILENO, draft.fd, UNLIMITED) < 0 ? -1 : 0;

	if (result == 0 && !*input_is_whole) {
		errno = ECONNABORTED;
		result = -1;
	}
	if (result == 0)
		result = draft_commit(&draft, old.st_mode);
	draft_done(&draft);
	return result < 0 ? file_write_error(err, path) : 0;
}

int transfer_run(const struct file_request *request, const volatile uint8_t *input_is_whole,
		 struct error *err)
{
	switch ((enum file_op)request->op) {
	case FILE_READ:
		return read_file(request->path, request->max_bytes, err);
	case FILE_WRITE:
		return write_file(request->path, input_is_whole, err);
	case FILE_PACK:
		return tar_pack(request->path, request->max_bytes, err);
	case FILE_UNPACK:
		return tar_unpack(request->path, err);
	case FILE_OP_COUNT:
		break;
	}
	abort();
}
