/*
 * LOST|TYPE|NAME|LINK|CONTENT|MAGIC|PREFIX|SIZE|MODE|CHECKSUM|TYPE|...: an archive for the runner,
 * less its last LOST bytes. Raw blocks would seldom pass their checksum, so an empty SIZE or
 * CHECKSUM stands for the right one. Only headers are read, and no file is made.
 */
#include <sys/mman.h>

#include "common/base/io.h"
#include "runner/files/tar.h"
#include "tests/fuzz/fuzz.h"

#define MEMBERS_MAX 16

struct member {
	struct tar_header header;
	struct slice content;
	size_t content_at;
	bool has_true_size;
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
	member.has_true_size = !take_field(left, arena, header->size, sizeof(header->size));
	if (member.has_true_size)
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

/* With no extension before it, an entry has nothing but what its own header says. */
static void check_plain(const struct tar_entry *entry, const struct member *member,
			struct arena *arena)
{
	const struct tar_header *header = &member->header;
	const char *name = arena_text(arena, header->name, sizeof(header->name));
	const char *prefix = arena_text(arena, header->prefix, sizeof(header->prefix));

	if (*prefix && strncmp(header->magic, "ustar", sizeof(header->magic)) == 0)
		name = arena_printf(arena, "%s/%s", prefix, name);
	must(entry->type == header->type && streq(entry->name, name));
	must(streq(entry->link, arena_text(arena, header->link, sizeof(header->link))));
	must(!member->has_true_size || entry->size == member->content.size);
	/* A size in base 256 can be wider than 64 bits, and must not wrap to a small one. */
	if ((uint8_t)header->size[0] == 0x80 && memcmp(header->size + 1, "\0\0\0", 3) != 0)
		must(entry->size == UNLIMITED);
}

static void check_entries(const struct member *members, size_t count, size_t archive_size,
			  struct arena *arena)
{
	struct tar_entry entry;
	struct error err;
	size_t header_at = 0;
	int got;

	while ((got = tar_read_entry(&entry, &err)) > 0) {
		size_t content_at = (size_t)lseek(STDIN_FILENO, 0, SEEK_CUR);

		must(content_at % TAR_BLOCK == 0 && stays_inside(entry.name));
		must(entry.size <= UNLIMITED);
		must(entry.type != TAR_HARD_LINK || stays_inside(entry.link));
		for (size_t i = 0; i < count; i++)
			if (members[i].content_at == content_at &&
			    content_at == header_at + TAR_BLOCK)
				check_plain(&entry, &members[i], arena);
		if (entry.size > archive_size)
			return;
		header_at = content_at + entry.size + tar_padding(entry.size);
		must(lseek(STDIN_FILENO, (off_t)header_at, SEEK_SET) >= 0);
	}
	must(got == 0 || err.code == ERR_INVALID);
}

void fuzz(struct slice input, struct arena *arena)
{
	size_t lost = strtoul(take_text(&input, arena), NULL, 10), count = 0;
	AUTO_BUFFER struct buffer archive = { 0 };
	struct member members[MEMBERS_MAX];

	for (; input.size && count < MEMBERS_MAX; count++) {
		struct member *member = &members[count];

		*member = take_member(&input, arena);
		append_padded(&archive, &member->header, sizeof(member->header));
		member->content_at = buffer_size(&archive);
		append_padded(&archive, member->content.bytes, member->content.size);
	}
	append_padded(&archive, "", 1);
	buffer_truncate(&archive, buffer_size(&archive) - MIN(lost, buffer_size(&archive)));
	put_on_input(buffer_slice(&archive));
	check_entries(members, count, buffer_size(&archive), arena);
}
