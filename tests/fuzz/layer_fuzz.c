/*
 * TYPE|NAME|LINK|TYPE|...: the entries of layers, where the type '+' starts the next layer. They
 * are really written, in a scratch directory that is deeper than the input can climb.
 */
#include <fts.h>
#include <sys/mman.h>

#include "images/files.h"
#include "images/stream.h"
#include "tests/fuzz/fuzz.h"

#define LAYERS_MAX 4
#define CLIMBS_MAX 3

static size_t count_climbs(struct slice input)
{
	size_t count = 0;

	for (size_t i = 1; i < input.size; i++)
		count += input.bytes[i - 1] == '.' && input.bytes[i] == '.';
	return count;
}

/* An absolute path, if it were followed, would stay in the scratch directory too. */
static const char *take_path(struct slice *left, const char *scratch, struct arena *arena)
{
	const char *path = take_text(left, arena);

	return *path == '/' ? arena_printf(arena, "%s%s", scratch, path) : path;
}

/* The owner has every permission, since the unpacker has a capability that we may lack. */
static void add_entry(struct archive *tar, char type, const char *name, const char *link)
{
	static const mode_t types[] = { S_IFREG, S_IFREG, S_IFLNK, S_IFCHR,
					S_IFBLK, S_IFDIR, S_IFIFO };
	struct archive_entry *entry = archive_entry_new();

	must(entry);
	archive_entry_set_pathname(entry, name);
	archive_entry_set_mode(entry, types[(uint8_t)(type - '0') % COUNT(types)] | 06755);
	if (type == '1')
		archive_entry_set_hardlink(entry, link);
	if (type == '2')
		archive_entry_set_symlink(entry, link);
	archive_write_header(tar, entry);
	archive_entry_free(entry);
}

static int take_archive(struct slice *left, const char *scratch, struct arena *arena)
{
	struct archive *tar = archive_write_new();
	int fd = memfd_create("layer", MFD_CLOEXEC);

	must(tar && archive_write_set_format_gnutar(tar) == ARCHIVE_OK);
	must(archive_write_open_fd(tar, fd) == ARCHIVE_OK);
	for (char type; left->size && (type = *take_text(left, arena)) != '+';) {
		const char *name = take_path(left, scratch, arena);

		add_entry(tar, type, name, take_path(left, scratch, arena));
	}
	must(archive_write_free(tar) == ARCHIVE_OK && lseek(fd, 0, SEEK_SET) == 0);
	return fd;
}

/* A whiteout that hides nothing would be listed in the sandbox. */
static void check_layer(const char *top, const struct lower *lower)
{
	FTS *tree = fts_open((char *[]){ unconst(top), NULL }, FTS_PHYSICAL, NULL);
	struct stat below;

	must(tree);
	for (const FTSENT *entry; (entry = fts_read(tree));) {
		const struct stat *status = entry->fts_statp;

		must(!S_ISBLK(status->st_mode));
		must(S_ISDIR(status->st_mode) || !(status->st_mode & (S_ISUID | S_ISGID)));
		if (is_whiteout(status))
			must(!status->st_rdev &&
			     lower_stat(lower, entry->fts_path + strlen(top) + 1, &below));
	}
	fts_close(tree);
}

void fuzz(struct slice input, struct arena *arena)
{
	char scratch[] = "/tmp/cordon-fuzz-XXXXXX", nest[PATH_MAX];
	struct allowance allowance = { 16 * MIB, 1000, "too large" };
	struct lower lower = { 0 };
	struct digest digest;
	struct error err;
	int result = 0;

	if (count_climbs(input) > CLIMBS_MAX)
		return;
	must(mkdtemp(scratch) && path_format(nest, "%s/n/n/n", scratch) == 0);
	for (; result == 0 && input.size && lower.count < LAYERS_MAX; lower.count++) {
		const char *path = FORMAT("%s/%zu", nest, lower.count);
		AUTO_FD int fd = take_archive(&input, scratch, arena);
		int *top = &lower.layers[lower.count];

		must(path_make_directories(path, 0700) == 0);
		must((*top = open(path, O_RDONLY | O_CLOEXEC)) >= 0);
		result = stream_unpack(fd, *top, &lower, false, &allowance, &digest, &err);
		check_layer(path, &lower);
	}
	while (lower.count--) {
		close(lower.layers[lower.count]);
		must(files_remove(FORMAT("%s/%zu", nest, lower.count), &err) == 0);
	}
	/* They are empty unless something got out. */
	for (; strlen(nest) >= strlen(scratch); *strrchr(nest, '/') = '\0')
		must(rmdir(nest) == 0 || errno == ENOENT);
}
