#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include "cli/archive.h"
#include "common/base/io.h"
#include "common/base/log.h"

static int failed_reading(struct archive *disk, const char *path, struct error *err)
{
	errno = archive_errno(disk);
	if (errno > 0)
		return error_sys(err, "read %s", path);
	return error_set(err, ERR_UNAVAILABLE, "read %s: %s", path,
			 archive_error_string(disk) ?: "failed");
}

static int failed_writing(struct error *err)
{
	errno = EPIPE;
	return error_sys(err, "send the archive");
}

static int pack_entry(struct archive *disk, struct archive *tar, struct archive_entry *entry,
		      const char *path, struct error *err)
{
	static char bytes[64 * KIB];
	la_int64_t left = archive_entry_size(entry);
	la_ssize_t got;

	if (archive_write_header(tar, entry) < ARCHIVE_WARN)
		return failed_writing(err);
	if (archive_entry_filetype(entry) != AE_IFREG)
		return archive_read_disk_descend(disk) < ARCHIVE_OK
			       ? failed_reading(disk, path, err)
			       : 0;
	for (; (got = archive_read_data(disk, bytes, sizeof(bytes))) > 0; left -= got)
		if (archive_write_data(tar, bytes, (size_t)got) < 0)
			return failed_writing(err);
	if (got < 0)
		return failed_reading(disk, path, err);

	/* The writer makes up the rest with zeros, which is right only for a hole at the end. */
	struct stat status;

	if (left > 0 && !(archive_entry_sparse_count(entry) && stat(path, &status) == 0 &&
			  status.st_size >= archive_entry_size(entry)))
		return error_set(err, ERR_CONFLICT, "%.700s shrank while it was read", path);
	return 0;
}

static int pack_instead(struct archive *tar, struct archive_entry *entry, struct slice content,
			struct error *err)
{
	archive_entry_set_mode(entry, AE_IFREG | 0644);
	archive_entry_set_symlink(entry, NULL);
	archive_entry_sparse_clear(entry);
	archive_entry_set_size(entry, (la_int64_t)content.size);
	if (archive_write_header(tar, entry) < ARCHIVE_WARN ||
	    archive_write_data(tar, content.bytes, content.size) < 0)
		return failed_writing(err);
	return 0;
}

static int pack_all(struct archive *disk, struct archive *tar, const char *source,
		    const struct packing *packing, struct error *err)
{
	struct archive_entry *entry;
	char path[PATH_MAX], renamed[PATH_MAX];
	int status = 0, result;

	while ((result = archive_read_next_header(disk, &entry)) != ARCHIVE_EOF) {
		const char *found = archive_entry_pathname(entry) ?: source;

		if (result < ARCHIVE_WARN)
			return failed_reading(disk, found, err);
		if (path_format(path, "%s", found) < 0 ||
		    path_format(renamed, "%s%s", packing->name, after_prefix(found, source) ?: "") <
			    0)
			return error_sys(err, "%.200s", found);

		AUTO_FREE char *content = NULL;
		unsigned type = archive_entry_filetype(entry);

		if (packing->choose &&
		    !packing->choose(path, renamed + strlen(packing->name), &content))
			continue;
		if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK) {
			log_line("left out %s: it is not a file, directory or link", path);
			status = EXIT_INCOMPLETE;
			continue;
		}
		archive_entry_copy_pathname(entry, renamed);
		if ((content ? pack_instead(tar, entry, slice_of_text(content), err)
			     : pack_entry(disk, tar, entry, path, err)) < 0)
			return -1;
	}
	return archive_write_close(tar) < ARCHIVE_OK && archive_errno(tar) != EPIPE
		       ? failed_writing(err)
		       : status;
}

int archive_pack(const struct packing *packing, int out_fd, struct error *err)
{
	const char *source = packing->source;
	struct archive *disk = archive_read_disk_new(), *tar = archive_write_new();
	char real[PATH_MAX];
	int status;

	/* Only pax has fractions of a second. A name is bytes, whatever the locale. */
	if (!disk || !tar || archive_write_set_format_pax(tar) < ARCHIVE_OK ||
	    archive_write_set_options(tar, "hdrcharset=BINARY") < ARCHIVE_OK ||
	    archive_write_open_fd(tar, out_fd) < ARCHIVE_OK)
		return error_no_memory(err);
	archive_read_disk_set_behavior(disk, ARCHIVE_READDISK_NO_XATTR | ARCHIVE_READDISK_NO_ACL |
						     ARCHIVE_READDISK_NO_FFLAGS);
	if (!realpath(source, real))
		status = error_sys(err, "%s", source);
	else if (archive_read_disk_open(disk, real) < ARCHIVE_OK)
		status = failed_reading(disk, source, err);
	else
		status = pack_all(disk, tar, real, packing, err);
	/* Otherwise freeing would pad the last file and finish the archive, as if it were whole. */
	if (status < 0)
		archive_write_fail(tar);
	archive_write_free(tar);
	archive_read_free(disk);
	return status;
}
