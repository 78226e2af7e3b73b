/* Reads a client's archive, with a job's rights. Each file appears whole or not at all. */
#include <sys/stat.h>

#include "common/base/text.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

#define EXTENSION_MAX (64 * KIB)

static int malformed(struct error *err, const char *how)
{
	return error_set(err, ERR_INVALID, "the body is not a whole, uncompressed tar archive: %s",
			 how);
}

static int take(void *bytes, size_t size, struct error *err)
{
	return read_full(STDIN_FILENO, bytes, size) == (ssize_t)size
		       ? 0
		       : malformed(err, "it ends early");
}

static int skip_padding(uint64_t size, struct error *err)
{
	uint8_t padding[TAR_BLOCK];

	return take(padding, tar_padding(size), err);
}

static uint64_t get_number(const char *field, size_t width)
{
	uint64_t value = 0;
	size_t at = 0;

	if ((uint8_t)field[0] == 0x80) {
		for (at = 1; at < width; at++) {
			if (value >= UNLIMITED >> 8)
				return UNLIMITED;
			value = value << 8 | (uint8_t)field[at];
		}
		return value;
	}
	while (at < width && field[at] == ' ')
		at++;
	for (; at < width && field[at] >= '0' && field[at] <= '7'; at++)
		value = value << 3 | (uint64_t)(field[at] - '0');
	return value;
}

static int set_text(char field[static PATH_MAX], const char *text, struct error *err)
{
	return path_format(field, "%s", text) < 0 ? malformed(err, "a name is too long") : 0;
}

static int set_size(struct tar_entry *entry, const char *text, struct error *err)
{
	uint64_t size = strtoull(text, NULL, 10);

	if (!text_is_made_of(text, CHARS_DIGIT))
		return malformed(err, "a size is not a number");
	entry->size = MIN(size, UNLIMITED);
	entry->has_size = true;
	return 0;
}

/* Records are "LENGTH KEY=VALUE\n", where LENGTH counts the whole record. */
static int apply_pax(char *records, size_t left, struct tar_entry *entry, struct error *err)
{
	while (left) {
		char *key;
		size_t length = strtoul(records, &key, 10);
		const char *value;

		if (!strchr(CHARS_DIGIT, *records) || *key++ != ' ' || length > left ||
		    length <= (size_t)(key - records))
			return malformed(err, "a pax record is damaged");
		records[length - 1] = '\0';
		if (((value = after_prefix(key, "path=")) &&
		     set_text(entry->name, value, err) < 0) ||
		    ((value = after_prefix(key, "linkpath=")) &&
		     set_text(entry->link, value, err) < 0))
			return -1;
		if ((value = after_prefix(key, "size=")) && set_size(entry, value, err) < 0)
			return -1;
		if (after_prefix(key, "GNU.sparse."))
			return malformed(err, "it has a sparse file");
		records += length;
		left -= length;
	}
	return 0;
}

static int read_extension(const struct tar_header *header, struct tar_entry *entry,
			  struct error *err)
{
	static char text[EXTENSION_MAX + 1];
	uint64_t size = get_number(header->size, sizeof(header->size));

	if (size > EXTENSION_MAX)
		return malformed(err, "an extended header is too long");
	if (take(text, size, err) < 0 || skip_padding(size, err) < 0)
		return -1;
	text[size] = '\0';
	if (header->type == TAR_PAX)
		return apply_pax(text, size, entry, err);
	if (header->type == TAR_PAX_GLOBAL)
		return 0;
	return set_text(header->type == TAR_LONG_NAME ? entry->name : entry->link, text, err);
}

static void complete_entry(const struct tar_header *header, struct tar_entry *entry)
{
	/* GNU's format keeps other things where POSIX has the prefix. */
	bool has_prefix = *header->prefix && memcmp(header->magic, "ustar", sizeof("ustar")) == 0;

	if (!*entry->name)
		path_format(entry->name, "%.*s%s%.*s", has_prefix ? (int)sizeof(header->prefix) : 0,
			    header->prefix, has_prefix ? "/" : "", (int)sizeof(header->name),
			    header->name);
	if (!*entry->link)
		path_format(entry->link, "%.*s", (int)sizeof(header->link), header->link);
	if (!entry->has_size)
		entry->size = get_number(header->size, sizeof(header->size));
	entry->type = header->type;
	entry->mode = (mode_t)get_number(header->mode, sizeof(header->mode));
	entry->mtime = (time_t)get_number(header->mtime, sizeof(header->mtime));
}

static int require_inside(const char *name, struct error *err)
{
	char framed[PATH_MAX];

	if (*name && *name != '/' && path_format(framed, "/%s/", name) == 0 &&
	    !strstr(framed, "/../"))
		return 0;
	return error_set(err, ERR_INVALID,
			 "the archive's entry \"%.700s\" is outside its directory", name);
}

int tar_read_entry(struct tar_entry *entry, struct error *err)
{
	static const struct tar_header end_marker;
	struct tar_header header;

	*entry = (struct tar_entry){ 0 };
	for (;;) {
		if (take(&header, sizeof(header), err) < 0)
			return -1;
		if (memcmp(&header, &end_marker, sizeof(header)) == 0)
			return 0;
		if (get_number(header.checksum, sizeof(header.checksum)) != tar_checksum(header))
			return malformed(err, "a header is damaged");
		if (header.type != TAR_PAX && header.type != TAR_PAX_GLOBAL &&
		    header.type != TAR_LONG_NAME && header.type != TAR_LONG_LINK)
			break;
		if (read_extension(&header, entry, err) < 0)
			return -1;
	}
	complete_entry(&header, entry);
	if (require_inside(entry->name, err) < 0 ||
	    (entry->type == TAR_HARD_LINK && require_inside(entry->link, err) < 0))
		return -1;
	return 1;
}

static int unpack_file(const struct tar_entry *entry, struct error *err)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_NOW }, { .tv_sec = entry->mtime } };
	struct draft draft;
	int result;

	if (draft_open(&draft, entry->name) < 0)
		return file_write_error(err, entry->name);

	int64_t copied = file_copy(STDIN_FILENO, draft.fd, entry->size);

	if (copied >= 0 && (uint64_t)copied < entry->size)
		result = malformed(err, "it ends early");
	else if (copied < 0 || futimens(draft.fd, times) < 0 ||
		 fchmod(draft.fd, entry->mode & 0777) < 0 || draft_commit(&draft) < 0)
		result = file_write_error(err, entry->name);
	else
		result = skip_padding(entry->size, err);
	draft_done(&draft);
	return result;
}

static int unpack_directory(const char *name, mode_t mode)
{
	bool existed = access(name, F_OK) == 0;

	if (path_make_directories(name, 0755) < 0)
		return -1;
	/* Its own entries have yet to be written. */
	return existed ? 0 : chmod(name, (mode & 0777) | S_IRWXU);
}

static int unpack_link(const struct tar_entry *entry, bool is_hard)
{
	if (file_make_parents(entry->name) < 0 || (unlink(entry->name) < 0 && errno != ENOENT))
		return -1;
	return (is_hard ? link : symlink)(entry->link, entry->name);
}

static int unpack_entry(const struct tar_entry *entry, struct error *err)
{
	int result;

	if (entry->type == TAR_FILE || entry->type == '\0')
		return unpack_file(entry, err);
	if (entry->type == TAR_DIRECTORY)
		result = unpack_directory(entry->name, entry->mode);
	else if (entry->type == TAR_SYMLINK || entry->type == TAR_HARD_LINK)
		result = unpack_link(entry, entry->type == TAR_HARD_LINK);
	else
		return error_set(err, ERR_INVALID,
				 "the archive's entry \"%.700s\" is not a file, directory or link",
				 entry->name);
	return result < 0 ? file_write_error(err, entry->name) : 0;
}

int tar_unpack(const char *directory, struct error *err)
{
	struct tar_entry entry;
	int got;

	if (path_make_directories(directory, 0755) < 0 || chdir(directory) < 0)
		return file_write_error(err, directory);
	while ((got = tar_read_entry(&entry, err)) > 0)
		if (unpack_entry(&entry, err) < 0)
			return -1;
	return got;
}
