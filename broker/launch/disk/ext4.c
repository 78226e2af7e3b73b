#include "broker/launch/disk/ext4.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "broker/launch/program.h"
#include "common/base/units.h"
#include "common/wire/scratch.h"

/* Left free on the host, for the audit log above all. */
#define MARGIN_BYTES (64 * MIB)

#define INODES_PER_BLOCK 16
#define SHORT_GROUP_BYTES (8 * MIB)

#define COPY_STEP_BYTES (64 * MIB)

/* With meta_bg an image can grow to any size without its files being moved. */
#define FEATURES                                                                                   \
	"none,sparse_super,large_file,filetype,dir_index,ext_attr,extent,huge_file,flex_bg,"       \
	"meta_bg,metadata_csum,64bit,dir_nlink,extra_isize"

/* e2fsck's exit status when it has repaired all that it found. */
#define REPAIRED 1

static uint64_t bytes_held(const struct stat *status)
{
	return (uint64_t)status->st_blocks * 512;
}

int ext4_require_room(int file, uint64_t bytes, struct error *err)
{
	struct statvfs host;

	if (fstatvfs(file, &host) < 0)
		return error_sys(err, "measure the host's disk");

	uint64_t room = (uint64_t)host.f_bavail * host.f_frsize;

	room -= MIN(room, MARGIN_BYTES);
	if (bytes <= room)
		return 0;
	return error_set(
		err, ERR_UNAVAILABLE,
		"the host's disk is too full: this needs %s more, and there is room for %s",
		QUANTITY(UNIT_BYTES, (bytes + MIB - 1) / MIB * MIB),
		QUANTITY(UNIT_BYTES, room / MIB * MIB));
}

int ext4_reserve(int image, uint64_t bytes, struct error *err)
{
	struct stat status;

	if (fstat(image, &status) < 0)
		return error_sys(err, "measure the image");
	if (ext4_require_room(image, bytes - MIN(bytes, bytes_held(&status)), err) < 0)
		return -1;
	/* Some file systems cannot promise space, and there the look above has to do. */
	if (fallocate(image, 0, 0, (off_t)bytes) < 0 && errno != EOPNOTSUPP)
		return error_sys(err, "reserve %s of the host's disk", QUANTITY(UNIT_BYTES, bytes));
	return 0;
}

/*
 * mke2fs rounds up to whole blocks of inodes, and shares out those of a last group that is too
 * short to keep. Growth would multiply either excess, until attestation refused the image.
 */
static uint64_t inodes_for(uint64_t bytes)
{
	uint64_t tail = bytes % DISK_GROUP_BYTES;

	if (bytes > DISK_GROUP_BYTES && tail < SHORT_GROUP_BYTES)
		bytes -= tail;
	return scratch_inodes(bytes) / INODES_PER_BLOCK * INODES_PER_BLOCK;
}

int ext4_format(int image, uint64_t bytes, bool has_journal, struct error *err)
{
	/* A group's count of inodes is for good, so a small image must be one whole group. */
	uint64_t group = MIN(bytes, DISK_GROUP_BYTES) / DISK_BLOCK_BYTES;
	/* clang-format off */
	const char *const argv[] = { "mke2fs", "-q", "-F", "-m", "0", "-I", "256",
		"-b", FORMAT("%d", DISK_BLOCK_BYTES), "-g", FORMAT("%" PRIu64, group),
		"-N", FORMAT("%" PRIu64, inodes_for(bytes)),
		"-O", has_journal ? FEATURES ",has_journal" : FEATURES,
		"-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1",
		PROGRAM_FILE, NULL };
	/* clang-format on */

	if (ext4_require_room(image, bytes, err) < 0)
		return -1;
	if (ftruncate(image, (off_t)bytes) < 0)
		return error_sys(err, "make an image of %s", QUANTITY(UNIT_BYTES, bytes));
	return program_run(argv, image, 0, true, err);
}

int ext4_check(int image, struct error *err)
{
	if (program_run((const char *[]){ "e2fsck", "-p", PROGRAM_FILE, NULL }, image, REPAIRED,
			true, err) == 0)
		return 0;
	if (strstr(err->message, PROGRAM_FILE " is mounted"))
		return error_set(
			err, ERR_UNAVAILABLE,
			"the image is mounted on the host; an administrator must unmount it");
	return error_prefix(err, "the image needs an administrator's repair");
}

static int copy_data(int from, int to, struct error *err)
{
	for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
		off_t end = lseek(from, at, SEEK_HOLE), target = at;

		if (end < 0 || copy_file_range(from, &at, to, &target,
					       MIN((size_t)(end - at), COPY_STEP_BYTES), 0) <= 0)
			return error_sys(err, "copy the image");
		if (launcher_is_told_to_stop(0))
			return launcher_stopped(err);
		launcher_still_working("still resizing the workspace");
	}
	return errno == ENXIO ? 0 : error_sys(err, "copy the image");
}

static int refuse_as_too_small(struct error *err)
{
	return error_set(err, ERR_UNAVAILABLE, "its files and ext4's share do not fit; raise disk");
}

static int resize(int image, uint64_t bytes, struct error *err)
{
	const char *argv[] = { "resize2fs", PROGRAM_FILE, FORMAT("%" PRIu64 "K", bytes / KIB),
			       NULL };

	if (program_run(argv, image, 0, true, err) < 0)
		return strstr(err->message, "smaller than minimum") ? refuse_as_too_small(err) : -1;
	return ftruncate(image, (off_t)bytes) < 0 ? error_sys(err, "resize the image") : 0;
}

static int tune(int image, const char *feature, struct error *err)
{
	return program_run((const char *[]){ "tune2fs", "-O", feature, PROGRAM_FILE, NULL }, image,
			   0, true, err);
}

/* As mke2fs would: one that suits the size, or none under 8 MiB. One that is there stays. */
static int add_journal(int image, struct error *err)
{
	if (tune(image, "has_journal", err) == 0 || strstr(err->message, "too small for a journal"))
		return 0;
	return strstr(err->message, "Could not allocate") ? refuse_as_too_small(err) : -1;
}

int ext4_copy_resized(int image, int copy, uint64_t bytes, struct error *err)
{
	struct stat status;

	if (fstat(image, &status) < 0 || ftruncate(copy, status.st_size) < 0)
		return error_sys(err, "copy the image");
	if (ext4_require_room(copy, MAX(bytes, bytes_held(&status)), err) < 0 ||
	    copy_data(image, copy, err) < 0 ||
	    program_run((const char *[]){ "e2fsck", "-pf", PROGRAM_FILE, NULL }, copy, REPAIRED,
			true, err) < 0)
		return -1;
	/* resize2fs leaves a journal as it is, and a large image's could fill a small one. */
	if (bytes < (uint64_t)status.st_size && tune(copy, "^has_journal", err) < 0)
		return -1;
	return resize(copy, bytes, err) < 0 ? -1 : add_journal(copy, err);
}
