/* Both tar readers, on archives that no honest sender makes. */
#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cli/archive.h"
#include "common/base/io.h"
#include "runner/files/tar.h"
#include "tests/unit/unit.h"

struct item {
	const char *name, *symlink, *hardlink;
	unsigned type;
};

#define DIRECTORY(path)                                                                            \
	{                                                                                          \
		.name = (path), .type = AE_IFDIR                                                   \
	}
#define REGULAR(path)                                                                              \
	{                                                                                          \
		.name = (path), .type = AE_IFREG                                                   \
	}
#define SYMLINK(path, to)                                                                          \
	{                                                                                          \
		.name = (path), .symlink = (to), .type = AE_IFLNK                                  \
	}
#define TAR(...) make_tar((const struct item[]){ __VA_ARGS__, { 0 } })

static int make_tar(const struct item *item)
{
	struct archive *tar = archive_write_new();
	int fd = memfd_create("tar", 0);

	archive_write_set_format_pax_restricted(tar);
	archive_write_open_fd(tar, fd);
	for (; item->name; item++) {
		struct archive_entry *entry = archive_entry_new();

		archive_entry_set_pathname(entry, item->name);
		archive_entry_set_mode(entry, item->type | 0755);
		archive_entry_set_symlink(entry, item->symlink);
		if (item->hardlink)
			archive_entry_set_hardlink(entry, item->hardlink);
		archive_entry_set_size(entry, item->type == AE_IFREG ? 5 : 0);
		ck_assert_int_eq(archive_write_header(tar, entry), ARCHIVE_OK);
		archive_write_data(tar, "owned", 5);
		archive_entry_free(entry);
	}
	archive_write_free(tar);
	lseek(fd, 0, SEEK_SET);
	return fd;
}

static void assert_holds(const char *path, const char *expected)
{
	char text[16];

	file_read_text(AT_FDCWD, path, text, sizeof(text));
	ck_assert_str_eq(text, expected);
}

/* Extracts to ./target, beside ./victim, which must come to no harm. */
static int extract(int tar)
{
	struct error err;

	enter_scratch_directory();
	close(creat("victim", 0644));
	ck_assert_int_eq(file_write_text(AT_FDCWD, "victim", "safe"), 0);

	int status = archive_extract(tar, &(struct extraction){ ".", "target" }, &err);

	assert_holds("victim", "safe");
	return status;
}

START_TEST(an_honest_archive_is_extracted)
{
	ck_assert_int_eq(extract(TAR(DIRECTORY("x"), DIRECTORY("x/d"), REGULAR("x/victim"),
				     SYMLINK("x/d/up", "../victim"))),
			 0);
	assert_holds("target/d/up", "owned");
}
END_TEST

START_TEST(no_name_leads_out_of_the_target)
{
	ck_assert_int_lt(extract(TAR(DIRECTORY("x"), REGULAR("x/../victim"))), 0);
	ck_assert_int_lt(extract(TAR(DIRECTORY("x"), REGULAR("/victim"))), 0);
	/* The first part of a name is ours to choose. */
	ck_assert_int_eq(extract(TAR(REGULAR("victim"))), 0);
	ck_assert_int_eq(extract(TAR(DIRECTORY("x"), REGULAR("../victim"))), 0);
}
END_TEST

START_TEST(no_link_leads_out_of_the_target)
{
	struct stat status;

	ck_assert_int_lt(extract(TAR(SYMLINK("x", "."), REGULAR("x/victim"))), 0);
	ck_assert_int_lt(extract(TAR(DIRECTORY("x"), SYMLINK("x/a", ".."), REGULAR("x/a/victim"))),
			 0);
	ck_assert_int_lt(extract(TAR(DIRECTORY("x"), SYMLINK("x/a", "."), SYMLINK("x/a/b", ".."))),
			 0);
	ck_assert_int_eq(extract(TAR(DIRECTORY("x"), SYMLINK("x/a", "."), SYMLINK("x/b", "a/.."))),
			 1);
	ck_assert_int_lt(lstat("target/b", &status), 0);
	ck_assert_int_eq(extract(TAR(DIRECTORY("x"), SYMLINK("x/././b", ".."))), 1);
	ck_assert_int_eq(extract(TAR(DIRECTORY("x"),
				     { .name = "x/h", .hardlink = "victim", .type = AE_IFREG },
				     { .name = "x/null", .type = AE_IFCHR })),
			 1);
	ck_assert(lstat("target/h", &status) < 0 && lstat("target/null", &status) < 0);
}
END_TEST

#define HARD_LINK(path, to)                                                                        \
	{                                                                                          \
		.name = (path), .hardlink = (to), .type = AE_IFREG                                 \
	}

START_TEST(a_hard_link_reaches_only_what_came_with_it)
{
	struct error err;

	ck_assert_int_eq(extract(TAR(DIRECTORY("x"), REGULAR("x/a"), HARD_LINK("x/b", "x/a"))), 0);
	assert_holds("target/b", "owned");
	/* By now `a` is the user's. */
	ck_assert_int_eq(archive_extract(TAR(DIRECTORY("x"), HARD_LINK("x/c", "x/a")),
					 &(struct extraction){ ".", "target" }, &err),
			 EXIT_INCOMPLETE);
	ck_assert_int_lt(access("target/c", F_OK), 0);
	ck_assert_int_lt(extract(TAR(DIRECTORY("x"), HARD_LINK("x/b", "x/../victim"))), 0);
	/* One level up, the same link would lead out. */
	ck_assert_int_eq(extract(TAR(DIRECTORY("x"), DIRECTORY("x/d"),
				     SYMLINK("x/d/up", "../victim"), HARD_LINK("x/up", "x/d/up"))),
			 EXIT_INCOMPLETE);
	ck_assert_int_lt(access("target/up", F_OK), 0);
}
END_TEST

START_TEST(no_entry_passes_to_another_sandbox_through_a_link)
{
	int out = memfd_create("out", 0);
	struct error err;

	ck_assert_int_eq(archive_rename(TAR(DIRECTORY("x"), DIRECTORY("x/a"), REGULAR("x/a/b")),
					"y", out, &err),
			 0);
	ck_assert_int_lt(archive_rename(TAR(DIRECTORY("x"), SYMLINK("x/a", "/"), REGULAR("x/a/b")),
					"y", out, &err),
			 0);
	ck_assert_int_lt(archive_rename(TAR(SYMLINK("x", "/"), REGULAR("x/b")), "y", out, &err), 0);
	ck_assert_int_lt(archive_rename(TAR(DIRECTORY("x"), REGULAR("x/../b")), "y", out, &err), 0);
}
END_TEST

START_TEST(no_spelling_plants_a_repository)
{
	static const char *const names[] = { "x/HEAD",        "x/head",   "x/HEAD/.",
					     "x/.//HEAD/./.", "x/.git/.", "x/./.GIT" };
	struct error err;

	for (size_t i = 0; i < COUNT(names); i++) {
		struct extraction to = { ".", "target", .leaves_out_git = true };

		enter_scratch_directory();
		ck_assert_int_eq(archive_extract(TAR(DIRECTORY("x"), REGULAR(names[i])), &to, &err),
				 EXIT_INCOMPLETE);
		ck_assert_msg(rmdir("target") == 0, "%s was written", names[i]);
		ck_assert_int_eq(extract(TAR(DIRECTORY("x"), REGULAR(names[i]))), 0);
	}
}
END_TEST

START_TEST(a_file_that_is_cut_short_replaces_nothing)
{
	int tar = TAR(REGULAR("x"));
	struct error err;

	ck_assert_int_eq(ftruncate(tar, TAR_BLOCK + 2), 0);
	ck_assert_int_lt(extract(tar), 0);
	ck_assert_int_lt(access("target", F_OK), 0);
	lseek(tar, 0, SEEK_SET);
	ck_assert_int_lt(archive_extract(tar, &(struct extraction){ ".", "victim" }, &err), 0);
	assert_holds("victim", "safe");
}
END_TEST

START_TEST(the_runner_refuses_or_reads_a_damaged_archive)
{
	char long_name[200] = "";
	uint8_t bytes[6 * TAR_BLOCK];
	size_t refused = 0;
	struct error err;

	memset(long_name, 'n', sizeof(long_name) - 1);
	ck_assert_int_eq(read_full(TAR(REGULAR(long_name)), bytes, sizeof(bytes)), sizeof(bytes));
	enter_scratch_directory();
	dup2(memfd_create("input", 0), STDIN_FILENO);

	/* The second block holds the pax records, which have no checksum. */
	for (int i = 0; i < 2000; i++) {
		uint8_t damage = (uint8_t) "0159 =\n-\0x"[random_below(10)];

		if (pwrite(STDIN_FILENO, bytes, sizeof(bytes), 0) < 0 ||
		    pwrite(STDIN_FILENO, &damage, 1, (off_t)(TAR_BLOCK + random_below(12))) < 0)
			ck_abort();
		lseek(STDIN_FILENO, 0, SEEK_SET);
		refused += tar_unpack(".", (struct unpacking){ 0 }, &err) < 0;
	}
	ck_assert(refused > 100 && refused < 1900);
	assert_holds(long_name, "owned");
}
END_TEST

START_TEST(what_the_runner_packs_the_command_extracts)
{
	int tar = memfd_create("tar", 0), out = dup(STDOUT_FILENO);
	char name[PATH_MAX];
	struct error err;

	enter_scratch_directory();
	path_format(name, "tree/%0150d", 7);
	ck_assert(mkdir("tree", 0755) == 0 && close(creat(name, 0644)) == 0);
	ck_assert(file_write_text(AT_FDCWD, name, "packed") == 0 &&
		  symlink(name + 5, "tree/link") == 0);
	dup2(tar, STDOUT_FILENO);
	ck_assert_int_eq(tar_pack("tree/", UNLIMITED, &err), 0);
	ck_assert(tar_pack("tree", 1000, &err) < 0 && err.code == ERR_TOO_LARGE);
	dup2(out, STDOUT_FILENO);
	lseek(tar, 0, SEEK_SET);
	ck_assert_int_eq(archive_extract(tar, &(struct extraction){ ".", "copy" }, &err), 0);
	assert_holds("copy/link", "packed");
}
END_TEST

SUITE(an_honest_archive_is_extracted, no_name_leads_out_of_the_target,
      no_link_leads_out_of_the_target, a_hard_link_reaches_only_what_came_with_it,
      no_entry_passes_to_another_sandbox_through_a_link, no_spelling_plants_a_repository,
      a_file_that_is_cut_short_replaces_nothing, the_runner_refuses_or_reads_a_damaged_archive,
      what_the_runner_packs_the_command_extracts)
