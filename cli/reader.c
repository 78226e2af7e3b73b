#include "cli/reader.h"

#include "cli/misc.h"

/* EPIPE says that the fault lies at the stream's other end. */
static int damaged(const struct reader *reader, struct error *err)
{
	error_set(err, ERR_UNAVAILABLE, "the sandbox's archive is damaged: %s",
		  archive_error_string(reader->tar) ?: "it ends early");
	err->errnum = EPIPE;
	return -1;
}

char *path_simplify(const char *path)
{
	AUTO_FREE char *parts = xasprintf("%s", path);
	char *simple = allocated(calloc(1, strlen(path) + 1)), *end = simple;

	for (char *rest = parts, *part; (part = strsep(&rest, "/"));) {
		if (streq(part, "..")) {
			free(simple);
			return NULL;
		}
		if (*part && !streq(part, "."))
			end = stpcpy(stpcpy(end, *simple ? "/" : ""), part);
	}
	return simple;
}

int reader_open(struct reader *reader, int fd, struct error *err)
{
	*reader = (struct reader){ allocated(archive_read_new()) };
	return archive_read_support_format_tar(reader->tar) < ARCHIVE_OK ||
			       archive_read_open_fd(reader->tar, fd, 64 * KIB) < ARCHIVE_OK
		       ? damaged(reader, err)
		       : 0;
}

static void forget_names(struct reader *reader)
{
	free(reader->below);
	free(reader->linked);
	reader->below = reader->linked = NULL;
}

void reader_done(struct reader *reader)
{
	forget_names(reader);
	archive_read_free(reader->tar);
}

static int take_name(const char *sent, char **below, struct error *err)
{
	if (*sent == '/' || !(*below = path_simplify(sent + strcspn(sent, "/"))))
		return error_set(err, ERR_DENIED, "the sandbox sent the bad name %.200s", sent);
	return 0;
}

int reader_next(struct reader *reader, struct error *err)
{
	int result = archive_read_next_header(reader->tar, &reader->entry);

	forget_names(reader);
	/* libarchive lets an archive end between two entries, without the block that says so. */
	if (result == ARCHIVE_EOF &&
	    archive_filter_bytes(reader->tar, 0) > archive_read_header_position(reader->tar))
		return 0;
	if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) ||
	    !archive_entry_pathname(reader->entry) || archive_entry_size(reader->entry) < 0)
		return damaged(reader, err);

	const char *linked = archive_entry_hardlink(reader->entry);

	reader->type = linked ? 0 : archive_entry_filetype(reader->entry);
	reader->mtime = (struct timespec){ archive_entry_mtime(reader->entry),
					   archive_entry_mtime_nsec(reader->entry) };
	if (take_name(archive_entry_pathname(reader->entry), &reader->below, err) < 0 ||
	    (linked && take_name(linked, &reader->linked, err) < 0))
		return -1;
	return 1;
}

int reader_read(struct reader *reader, struct slice *piece, uint64_t *offset, struct error *err)
{
	uint64_t size = (uint64_t)archive_entry_size(reader->entry);
	const void *bytes;
	la_int64_t at;
	int result = archive_read_data_block(reader->tar, &bytes, &piece->size, &at);

	if (result == ARCHIVE_EOF)
		return 0;
	if (result != ARCHIVE_OK || (uint64_t)at > size || piece->size > size - (uint64_t)at)
		return damaged(reader, err);
	piece->bytes = bytes;
	*offset = (uint64_t)at;
	return 1;
}
