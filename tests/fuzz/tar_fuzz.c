/*
 * LOST|TYPE|NAME|LINK|CONTENT|MAGIC|PREFIX|SIZE|MODE|CHECKSUM|TYPE|...: an archive for the runner,
 * less its last LOST bytes. Raw blocks would seldom pass their checksum, so an empty SIZE or
 * CHECKSUM stands for the right one. Only headers are read, and no file is made.
 */
#include <archive.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "runner/files/tar.h"
#include "tests/fuzz/fuzz.h"

#define MEMBERS_MAX 16

struct member {
	struct tar_header header;
	struct slice content;
};

static bool take_field(struct slice *left, struct arena *arena, char *field, size_t width)
{
	struct slice part = take_part(left, arena);

	memcpy(field, part.bytes, MIN(part.size, width));
	return part.size > 0;
}

static struct member take_member(struct slice *left, struct arena *arena)
{
	struct member member = { 0 };
	struct tar_header *header = &member.header;

	take_field(left, arena, &header->type, sizeof(header->type));
	take_field(left, arena, header->name, sizeof(header->name));
	take_field(left, arena, header->link, sizeof(header->link));
	member.content = take_part(left, arena);
	take_field(left, arena, header->magic, sizeof(header->magic));
	take_field(left, arena, header->prefix, sizeof(header->prefix));
	if (!take_field(left, arena, header->size, sizeof(header->size)))
		snprintf(header->size, sizeof(header->size), "%011zo", member.content.size);
	take_field(left, arena, header->mode, sizeof(header->mode));
	if (!take_field(left, arena, header->checksum, sizeof(header->checksum)))
		snprintf(header->checksum, sizeof(header->checksum), "%06o",
			 (unsigned)tar_checksum(*header));
	return member;
}

static void append_padded(struct buffer *archive, const void *bytes, size_t size)
{
	static const uint8_t zeros[TAR_BLOCK];

	must(buffer_append(archive, bytes, size) == 0);
	must(buffer_append(archive, zeros, (TAR_BLOCK - size % TAR_BLOCK) % TAR_BLOCK) == 0);
}

static void put_on_input(struct slice bytes)
{
	AUTO_FD int fd = memfd_create("archive", MFD_CLOEXEC);

	must(fd > STDIN_FILENO && write_all(fd, bytes.bytes, bytes.size) == 0);
	must(lseek(fd, 0, SEEK_SET) == 0 && dup2(fd, STDIN_FILENO) == STDIN_FILENO);
}

static bool stays_inside(const char *name)
{
	for (const char *part = name; part; part = after_prefix(strchrnul(part, '/'), "/"))
		if (path_is_within(part, ".."))
			return false;
	return *name && *name != '/';
}

static void check_entries(void)
{
	struct tar_entry entry;
	struct error err;
	struct archive *tar = tar_open(STDIN_FILENO, &err);
	int got = -1;

	while (tar && (got = tar_next(tar, &entry, &err)) > 0)
		must(stays_inside(entry.name) &&
		     (!*entry.hard_link || stays_inside(entry.hard_link)));
	must(got == 0 || err.code == ERR_INVALID);
	archive_read_free(tar);
}

void fuzz(struct slice input, struct arena *arena)
{
	size_t lost = strtoul(take_text(&input, arena), NULL, 10), count = 0;
	AUTO_BUFFER struct buffer archive = { 0 };

	for (; input.size && count < MEMBERS_MAX; count++) {
		struct member member = take_member(&input, arena);

		append_padded(&archive, &member.header, sizeof(member.header));
		append_padded(&archive, member.content.bytes, member.content.size);
	}
	append_padded(&archive, "", 1);
	buffer_truncate(&archive, buffer_size(&archive) - MIN(lost, buffer_size(&archive)));
	put_on_input(buffer_slice(&archive));
	check_entries();
}
