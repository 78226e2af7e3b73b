#include "common/base/tar.h"

#include <inttypes.h>

#include "common/base/io.h"
#include "common/base/units.h"

#define NUMBER_WIDTH 12

/* Follows a sparse file's header, as often as it takes. */
struct extent_block {
	char extents[21][2 * NUMBER_WIDTH], has_more, padding[7];
};

_Static_assert(sizeof(struct tar_header) == TAR_BLOCK && sizeof(struct extent_block) == TAR_BLOCK,
	       "each is one block");

static const uint8_t zeros[2 * TAR_BLOCK];

uint64_t tar_checksum(struct tar_header header)
{
	uint64_t sum = 0;

	memset(header.checksum, ' ', sizeof(header.checksum));
	for (size_t i = 0; i < sizeof(header); i++)
		sum += ((const uint8_t *)&header)[i];
	return sum;
}

static int check_room(struct tar_writer *tar, uint64_t size)
{
	if (!tar->has_failed && size > tar->max_bytes - tar->size)
		tar->has_failed = error_set(tar->err, ERR_TOO_LARGE,
					    "the archive is over the max_stream of %s",
					    QUANTITY(UNIT_BYTES, tar->max_bytes));
	return tar->has_failed ? -1 : 0;
}

static int flush(struct tar_writer *tar)
{
	if (!tar->has_failed && write_all(tar->fd, tar->held, tar->held_size) < 0)
		tar->has_failed = error_sys(tar->err, "send the archive");
	tar->held_size = 0;
	return tar->has_failed ? -1 : 0;
}

static int commit(struct tar_writer *tar, size_t size)
{
	if (check_room(tar, size) < 0)
		return -1;
	tar->size += size;
	tar->held_size += size;
	return tar->held_size == sizeof(tar->held) ? flush(tar) : 0;
}

int tar_write(struct tar_writer *tar, const void *bytes, size_t size)
{
	for (size_t done = 0, piece; done < size && !tar->has_failed; done += piece) {
		piece = MIN(size - done, sizeof(tar->held) - tar->held_size);
		memcpy(tar->held + tar->held_size, (const uint8_t *)bytes + done, piece);
		commit(tar, piece);
	}
	return tar->has_failed ? -1 : 0;
}

int64_t tar_write_from(struct tar_writer *tar, int fd, struct extent extent)
{
	uint64_t done = 0;

	for (ssize_t got = 1; got && done < extent.size; done += (uint64_t)got) {
		got = pread(fd, tar->held + tar->held_size,
			    MIN(extent.size - done, sizeof(tar->held) - tar->held_size),
			    (off_t)(extent.offset + done));
		if (got < 0 || commit(tar, (size_t)got) < 0)
			return -1;
	}
	return (int64_t)done;
}

static void end_block(struct tar_writer *tar)
{
	tar_write(tar, zeros, (TAR_BLOCK - tar->size % TAR_BLOCK) % TAR_BLOCK);
}

/* Octal if it fits; otherwise GNU's base 256, marked by the top bit. */
static void put_number(char *field, size_t width, int64_t value)
{
	bool is_octal = value >> (3 * (width - 1)) == 0;

	for (size_t at = width - is_octal; at--; value >>= is_octal ? 3 : 8)
		field[at] = (char)(is_octal ? '0' + (value & 7) : value & 0xff);
	if (!is_octal)
		field[0] = (char)(field[0] | 0x80);
}

/* After the last comes an empty one at the file's end. Returns whether any are left. */
static char put_extents(char (*slots)[2 * NUMBER_WIDTH], size_t slot_count,
			const struct tar_member *member, size_t *next)
{
	for (size_t i = 0; i < slot_count && *next <= member->extent_count; i++, ++*next) {
		struct extent extent = *next < member->extent_count
					       ? member->extents[*next]
					       : (struct extent){ member->size, 0 };

		put_number(slots[i], NUMBER_WIDTH, (int64_t)extent.offset);
		put_number(slots[i] + NUMBER_WIDTH, NUMBER_WIDTH, (int64_t)extent.size);
	}
	return (char)(*next <= member->extent_count);
}

static void write_blocks(struct tar_writer *tar, const struct tar_member *member, uint64_t stored)
{
	struct tar_header header = { .type = (char)member->type, .magic = "ustar  " };
	const char *link = member->link ?: "";
	size_t next = 0;

	memcpy(header.name, member->name, strnlen(member->name, sizeof(header.name)));
	memcpy(header.link, link, strnlen(link, sizeof(header.link)));
	/* Otherwise no setuid or setgid bit, since every owner is root. */
	put_number(header.mode, sizeof(header.mode),
		   member->mode & (tar->is_exact ? 07777 : 01777));
	put_number(header.uid, sizeof(header.uid), 0);
	put_number(header.gid, sizeof(header.gid), 0);
	put_number(header.size, sizeof(header.size), (int64_t)stored);
	put_number(header.mtime, sizeof(header.mtime), member->mtime.tv_sec);
	if (member->type == TAR_SPARSE) {
		header.has_more = put_extents(header.extents, COUNT(header.extents), member, &next);
		put_number(header.real_size, sizeof(header.real_size), (int64_t)member->size);
	}
	put_number(header.checksum, sizeof(header.checksum), (int64_t)tar_checksum(header));
	end_block(tar);
	tar_write(tar, &header, sizeof(header));
	for (char has_more = header.has_more; has_more;) {
		struct extent_block block = { 0 };

		has_more = put_extents(block.extents, COUNT(block.extents), member, &next);
		block.has_more = has_more;
		tar_write(tar, &block, sizeof(block));
	}
}

static void write_extension(struct tar_writer *tar, enum tar_type type, const char *text,
			    size_t size)
{
	write_blocks(tar, &(struct tar_member){ type, "././@Extension" }, size);
	tar_write(tar, text, size);
}

int64_t tar_write_header(struct tar_writer *tar, const struct tar_member *member)
{
	const size_t room = sizeof(((struct tar_header *)0)->name);
	uint64_t stored = member->type == TAR_FILE ? member->size : 0;

	for (size_t i = 0; member->type == TAR_SPARSE && i < member->extent_count; i++)
		stored += member->extents[i].size;
	check_room(tar, stored);

	/*
	 * make compares fractions of a second. Readers disagree on those of a time before 1970. The
	 * record's first two digits are its own length.
	 */
	if (member->mtime.tv_nsec && member->mtime.tv_sec >= 0) {
		const char *rest = FORMAT(" mtime=%jd.%09ld\n", (intmax_t)member->mtime.tv_sec,
					  member->mtime.tv_nsec);
		size_t size = 2 + strlen(rest);

		write_extension(tar, TAR_PAX, FORMAT("%zu%s", size, rest), size);
	}
	if (strlen(member->name) >= room)
		write_extension(tar, TAR_LONG_NAME, member->name, strlen(member->name) + 1);
	if (member->link && strlen(member->link) >= room)
		write_extension(tar, TAR_LONG_LINK, member->link, strlen(member->link) + 1);
	write_blocks(tar, member, stored);
	return tar->has_failed ? -1 : (int64_t)stored;
}

int tar_finish(struct tar_writer *tar, bool is_whole)
{
	end_block(tar);
	if (is_whole)
		tar_write(tar, zeros, sizeof(zeros));
	return flush(tar);
}
