#include "broker/launch/disk/erase.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "broker/launch/claim.h"
#include "broker/launch/disk/program.h"
#include "broker/launch/kubernetes/volume.h"
#include "broker/launch/launcher.h"
#include "common/wire/state_dir.h"

/* A job's tree can be of any depth and have any modes. Neither program follows a link in it. */
static int erase_tree(const char *path, struct error *err)
{
	if (geteuid() != 0)
		program_run((const char *[]){ "chmod", "-R", "u+rwx", path, NULL }, -1, 0, false,
			    err);
	return program_run((const char *[]){ "rm", "-rf", path, NULL }, -1, 0, false, err);
}

/* One level only, since what is mounted there may be a kept workspace. */
static int erase_entries(const char *path, struct error *err)
{
	DIR *listing = opendir(path);
	char entry_path[PATH_MAX];

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		if (*entry->d_name == '.' ||
		    path_format(entry_path, "%s/%s", path, entry->d_name) < 0)
			continue;
		umount2(entry_path, MNT_DETACH | UMOUNT_NOFOLLOW);
		/* This also unmounts it from each namespace that was copied from ours meanwhile. */
		remove(entry_path);
	}
	if (listing)
		closedir(listing);
	return rmdir(path) < 0 && errno != ENOENT ? error_sys(err, "remove %s", path) : 0;
}

int erase_holder(const char *path, struct error *err)
{
	return geteuid() == 0 ? erase_entries(path, err) : erase_tree(path, err);
}

static int erase_if_removed(const char *workspaces_dir, const char *id, struct error *err)
{
	char path[PATH_MAX];
	AUTO_FD int directory =
		path_format(path, "%s/%s" REMOVED_SUFFIX, workspaces_dir, id) < 0
			? -1
			: open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (directory < 0)
		return errno == ENOENT ? 0 : error_sys(err, "open %s", path);
	/* Whoever has the lock comes here after letting go of it. */
	if (flock(directory, LOCK_EX | LOCK_NB) < 0)
		return 0;
	return volume_erase(directory, id, err) < 0 ? -1 : erase_tree(path, err);
}

void erase_own_workspace(const struct launch *launch)
{
	struct error trouble;

	if (*launch->workspace_id &&
	    erase_if_removed(launch->workspaces_dir, launch->workspace_id, &trouble) < 0)
		launcher_left_behind("a removed workspace", trouble.message);
}

static int sweep_entry(const struct launch *place, const char *name, struct error *err)
{
	const char *suffix = name + strcspn(name, ".");
	char text[PATH_MAX];
	struct stat status;

	if (*place->workspaces_dir && suffix == name + ID_LENGTH && streq(suffix, REMOVED_SUFFIX)) {
		path_format(text, "%.*s", ID_LENGTH, name);
		return erase_if_removed(place->workspaces_dir, text, err);
	}
	if (!streq(suffix, HOLDER_SUFFIX) || !claim_has_lapsed_on(name, place->server_id) ||
	    path_format(text, "%s/%s", holders_dir(place), name) < 0 || lstat(text, &status) < 0 ||
	    !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
		return 0;
	if (erase_holder(text, err) < 0)
		return -1;
	path_format(text, "disk space %s", name);
	launcher_progress(text);
	return 0;
}

int erase_sweep(const struct launch *place, struct error *err)
{
	DIR *listing = opendir(holders_dir(place));
	int result = 0;

	if (!listing)
		return errno == ENOENT ? 0 : error_sys(err, "read %s", holders_dir(place));
	for (const struct dirent *entry; (entry = readdir(listing));)
		result |= sweep_entry(place, entry->d_name, err);
	closedir(listing);
	return result;
}
