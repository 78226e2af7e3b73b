/*
 * Runs in the `cordon` command, between two sandboxes. The first may be hostile to the second,
 * whose runner follows links as tar does. So the archive is written anew, and only as a walk would
 * give it.
 */
#include "cli/archive.h"
#include "cli/reader.h"
#include "common/base/io.h"

struct renamer {
	struct reader reader;
	struct tar_writer writer;
	const char *top;
	char directory[PATH_MAX]; /* the latest; it and those above it have come as directories */
};

static int refuse(const struct renamer *it)
{
	return error_set(it->writer.err, ERR_DENIED, "the sandbox sent the bad entry %.200s",
			 archive_entry_pathname(it->reader.entry));
}

static int place(const struct renamer *it, const char *below, char path[static PATH_MAX])
{
	return path_format(path, "%s%s%s", it->top, *below ? "/" : "", below) < 0
		       ? error_sys(it->writer.err, "%.700s", below)
		       : 0;
}

static bool is_in_known_directory(const struct renamer *it, const char *name)
{
	return !*it->reader.below ||
	       path_is_within(it->directory,
			      FORMAT("%.*s", (int)(strrchr(name, '/') - name), name));
}

static int list_extents(const struct renamer *it, struct buffer *extents)
{
	la_int64_t offset, size;

	while (archive_entry_sparse_next(it->reader.entry, &offset, &size) == ARCHIVE_OK)
		if (size &&
		    buffer_append(extents, &(struct extent){ (uint64_t)offset, (uint64_t)size },
				  sizeof(struct extent)) < 0)
			return error_no_memory(it->writer.err);
	return 0;
}

/* Exactly what the header said, or the rest would be taken for further entries. */
static int pass_content(struct renamer *it, uint64_t left)
{
	struct slice piece;
	uint64_t offset;
	int got;

	while ((got = reader_read(&it->reader, &piece, &offset, it->writer.err)) > 0) {
		if (piece.size > left)
			return refuse(it);
		if (tar_write(&it->writer, piece.bytes, piece.size) < 0)
			return -1;
		left -= piece.size;
	}
	return got == 0 && left ? refuse(it) : got;
}

static int pass_entry(struct renamer *it)
{
	const struct reader *reader = &it->reader;
	char name[PATH_MAX], linked[PATH_MAX];
	struct tar_member member = { TAR_FILE,      name,
				     NULL,          archive_entry_perm(reader->entry),
				     reader->mtime, (uint64_t)archive_entry_size(reader->entry) };
	AUTO_BUFFER struct buffer extents = { 0 };

	if (place(it, reader->below, name) < 0 || place(it, reader->linked ?: "", linked) < 0)
		return -1;
	if (!is_in_known_directory(it, name))
		return refuse(it);
	if (reader->linked) {
		member.type = TAR_HARD_LINK;
		member.link = linked;
	} else if (reader->type == AE_IFLNK) {
		member.type = TAR_SYMLINK;
		member.link = archive_entry_symlink(reader->entry);
	} else if (reader->type == AE_IFDIR) {
		member.type = TAR_DIRECTORY;
		path_format(it->directory, "%s", name);
	} else if (reader->type == AE_IFIFO) {
		member.type = TAR_FIFO;
	} else if (reader->type != AE_IFREG) {
		return refuse(it);
	} else if (archive_entry_sparse_reset(reader->entry)) {
		if (list_extents(it, &extents) < 0)
			return -1;
		member.type = TAR_SPARSE;
		member.extents = (const void *)buffer_bytes(&extents);
		member.extent_count = buffer_size(&extents) / sizeof(struct extent);
	}

	int64_t stored = tar_write_header(&it->writer, &member);

	return stored < 0 ? -1 : pass_content(it, (uint64_t)stored);
}

int archive_rename(int in_fd, const char *name, int out_fd, struct error *err)
{
	struct renamer it = { .writer = { out_fd, UNLIMITED, err }, .top = name };
	int got = reader_open(&it.reader, in_fd, err) < 0 ? -1 : 1;

	while (got > 0 && (got = reader_next(&it.reader, err)) > 0 && pass_entry(&it) == 0)
		;
	reader_done(&it.reader);
	/* Padding would make a file that failed seem whole. */
	if (got > 0)
		return -1;
	return tar_finish(&it.writer, got == 0) < 0 ? -1 : got;
}
