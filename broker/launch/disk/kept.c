#include "broker/launch/disk/kept.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "broker/launch/directory.h"
#include "broker/launch/disk/claim.h"
#include "broker/launch/disk/ext4.h"
#include "broker/launch/launcher.h"
#include "common/base/units.h"
#include "common/wire/state_dir.h"

#define IMAGE_DRAFT WORKSPACE_IMAGE DRAFT_SUFFIX

#define LOCK_TIMEOUT_MS MINUTE_MS
#define LOCK_POLL_MS 10

static int held_directory = -1;

static int lock(int file, struct error *err)
{
	uint64_t started_ms = now_ms();
	bool has_told = false;

	while (flock(file, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return error_sys(err, "lock it");
		if (launcher_is_told_to_stop(LOCK_POLL_MS) ||
		    now_ms() >= started_ms + LOCK_TIMEOUT_MS)
			return error_set(err, ERR_UNAVAILABLE,
					 "its last sandbox, or an administrator, still has it; try "
					 "again later");
		if (!has_told && now_ms() >= started_ms + SECOND_MS) {
			launcher_progress("waiting for the workspace to be released");
			has_told = true;
		}
	}
	return 0;
}

/* The store writes the record, and does not wait for the disk. */
static int sync_record(int directory)
{
	AUTO_FD int record = openat(directory, WORKSPACE_RECORD, O_RDONLY | O_CLOEXEC);
	AUTO_FD int parent = openat(directory, "..", O_RDONLY | O_CLOEXEC);
	AUTO_FD int draft = openat(directory, RECORD_DRAFT, O_RDONLY | O_CLOEXEC);

	if (draft < 0 ? errno != ENOENT : fsync(draft) < 0)
		return -1;
	return record < 0 || parent < 0 || futimens(record, NULL) < 0 || fsync(record) < 0 ||
			       fsync(directory) < 0
		       ? -1
		       : fsync(parent);
}

static const char *kind_for(const struct launch *launch)
{
	if (launch->backend == BACKEND_VM)
		return WORKSPACE_VM_DISK;
	if (launch->backend == BACKEND_KUBERNETES)
		return WORKSPACE_VOLUME;
	return geteuid() == 0 ? WORKSPACE_IMAGE : WORKSPACE_FILES;
}

/* Otherwise an empty workspace would be made beside it, and its files would seem lost. */
static int refuse_other_kind(int directory, const char *ours, struct error *err)
{
	static const char *const makers[][2] = { { WORKSPACE_IMAGE, "a server under root" },
						 { WORKSPACE_FILES, "a server without root" },
						 { WORKSPACE_VM_DISK, "a vm profile" },
						 { WORKSPACE_VOLUME, "a kubernetes profile" } };

	for (size_t i = 0; i < COUNT(makers); i++)
		if (!streq(makers[i][0], ours) && faccessat(directory, makers[i][0], F_OK, 0) == 0)
			return error_set(err, ERR_UNAVAILABLE, "it was made by %s, and needs one%s",
					 makers[i][1],
					 streq(ours, WORKSPACE_VM_DISK)  ? ", with no VM"
					 : streq(ours, WORKSPACE_VOLUME) ? ", with no pod"
									 : "");
	return 0;
}

bool kept_is_unused(int directory)
{
	return faccessat(directory, WORKSPACE_UNUSED, F_OK, 0) == 0;
}

int kept_require(int directory, int parent, const char *name, struct error *err)
{
	if (faccessat(parent, name, F_OK, 0) == 0 || errno != ENOENT || kept_is_unused(directory))
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "its \"%s\" is missing from %s; an administrator can restore that, or "
			 "remove the sandbox to start afresh",
			 name, parent == directory ? "the server's disk" : "its image");
}

int kept_note_made(int directory, int root, struct error *err)
{
	if (kept_is_unused(directory) &&
	    ((root >= 0 ? syncfs(root) : fsync(directory)) < 0 ||
	     unlinkat(directory, WORKSPACE_UNUSED, AT_REMOVEDIR) < 0 || fsync(directory) < 0))
		return error_sys(err, "write the workspace");
	return 0;
}

int kept_open(const struct launch *launch, struct error *err)
{
	const char *path = FORMAT("%s/%s", launch->workspaces_dir, launch->workspace_id);
	AUTO_FD int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (directory < 0)
		return error_sys(err, "open %s", path);
	if (lock(directory, err) < 0 || refuse_other_kind(directory, kind_for(launch), err) < 0 ||
	    kept_require(directory, directory, kind_for(launch), err) < 0)
		return -1;
	if (sync_record(directory) < 0)
		return error_sys(err, "write %s/" WORKSPACE_RECORD, path);
	held_directory = fd_take(&directory);
	return held_directory;
}

/* The name passes to a new image only once that is whole. `old` is -1 for an empty one. */
static int replace_image(int directory, const char *name, int old, uint64_t bytes,
			 struct error *err)
{
	AUTO_FD int draft =
		openat(directory, IMAGE_DRAFT, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (draft < 0)
		return error_sys(err, "make an image");
	if (lock(draft, err) == 0 && (old < 0 ? ext4_format(draft, bytes, true, err)
					      : ext4_copy_resized(old, draft, bytes, err)) == 0) {
		if (fsync(draft) == 0 && renameat(directory, IMAGE_DRAFT, directory, name) == 0 &&
		    fsync(directory) == 0)
			return fd_take(&draft);
		error_sys(err, "write the image");
	}
	unlinkat(directory, IMAGE_DRAFT, 0);
	return -1;
}

/* Locked. One that is missing is made, and leaves `status` as it was. */
static int open_or_make(int directory, const char *name, uint64_t bytes, struct stat *status,
			struct error *err)
{
	unlinkat(directory, IMAGE_DRAFT, 0);

	AUTO_FD int image = openat(directory, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	struct stat named;

	if (image < 0 && errno == ENOENT)
		return replace_image(directory, name, -1, bytes, err);
	/* A container can outlive a killed launcher, and two mounts would ruin the image. */
	if (image >= 0 && lock(image, err) < 0)
		return -1;
	if (image < 0 || fstat(image, status) < 0 || fstatat(directory, name, &named, 0) < 0)
		return error_sys(err, "open the image");
	/* Whoever had the lock may have been restoring it. */
	if (status->st_ino != named.st_ino)
		return error_set(err, ERR_UNAVAILABLE,
				 "the image has just been replaced; try again");
	return fd_take(&image);
}

int kept_open_image(int directory, uint64_t bytes, struct error *err)
{
	struct stat status = { 0 };
	AUTO_FD int image = open_or_make(directory, WORKSPACE_IMAGE, bytes, &status, err);

	if (image < 0 || !status.st_ino)
		return fd_take(&image);
	if (ext4_check(image, err) < 0)
		return -1;
	if ((uint64_t)status.st_size == bytes)
		return fd_take(&image);

	int resized = replace_image(directory, WORKSPACE_IMAGE, image, bytes, err);

	if (resized < 0)
		error_prefix(err, "disk: it cannot go from %s to %s, and is left as it was",
			     QUANTITY(UNIT_BYTES, (uint64_t)status.st_size),
			     QUANTITY(UNIT_BYTES, bytes));
	return resized;
}

/* The guest checks it, and grows into whatever is added. */
int kept_open_vm_disk(int directory, uint64_t bytes, struct error *err)
{
	struct stat status = { .st_size = (off_t)bytes };
	AUTO_FD int disk = open_or_make(directory, WORKSPACE_VM_DISK, bytes, &status, err);

	if (disk < 0)
		return -1;
	if ((uint64_t)status.st_size > bytes)
		return error_set(err, ERR_UNAVAILABLE,
				 "disk: a VM's cannot shrink from %s to %s, and is left as it was",
				 QUANTITY(UNIT_BYTES, (uint64_t)status.st_size),
				 QUANTITY(UNIT_BYTES, bytes));
	if (ext4_reserve(disk, bytes, err) == 0 &&
	    (ftruncate(disk, (off_t)bytes) == 0 || error_sys(err, "grow the VM's disk") == 0))
		return fd_take(&disk);
	/* The old size is restored, or asking for it later would count as shrinking. */
	return ftruncate(disk, status.st_size) < 0 ? error_sys(err, "restore the VM's disk") : -1;
}

static int erase_if_removed(const char *workspaces_dir, const char *id, struct error *err)
{
	const char *path = FORMAT("%s/%s" REMOVED_SUFFIX, workspaces_dir, id);
	AUTO_FD int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (directory < 0)
		return errno == ENOENT ? 0 : error_sys(err, "open %s", path);
	/* Whoever has the lock comes here after letting go of it. */
	if (flock(directory, LOCK_EX | LOCK_NB) < 0)
		return 0;
	return claim_erase(directory, id, err) < 0 ? -1 : directory_remove_tree(path, err);
}

void kept_release(const struct launch *launch)
{
	struct error trouble;

	if (held_directory >= 0)
		sync_record(held_directory);
	fd_close(&held_directory);
	if (*launch->workspace_id &&
	    erase_if_removed(launch->workspaces_dir, launch->workspace_id, &trouble) < 0)
		launcher_left_behind("a removed workspace", trouble.message);
}

int kept_sweep(const struct launch *spec, struct error *err)
{
	DIR *listing = opendir(spec->workspaces_dir);
	int result = 0;

	if (!listing)
		return errno == ENOENT ? 0 : error_sys(err, "read %s", spec->workspaces_dir);
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (strcspn(entry->d_name, ".") == ID_LENGTH &&
		    streq(entry->d_name + ID_LENGTH, REMOVED_SUFFIX))
			result |= erase_if_removed(spec->workspaces_dir,
						   FORMAT("%.*s", ID_LENGTH, entry->d_name), err);
	closedir(listing);
	return result;
}
