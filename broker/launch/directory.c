#include "broker/launch/directory.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "broker/launch/program.h"

/* A job's tree can be of any depth and have any modes. Neither program follows a link in it. */
int directory_remove_tree(const char *path, struct error *err)
{
	if (geteuid() != 0)
		program_run((const char *[]){ "chmod", "-R", "u+rwx", path, NULL }, -1, 0, false,
			    err);
	return program_run((const char *[]){ "rm", "-rf", path, NULL }, -1, 0, false, err);
}

/* One level only, since what is mounted there may be a kept workspace. */
int directory_remove(const char *path, struct error *err)
{
	DIR *listing = opendir(path);

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		const char *entry_path = FORMAT("%s/%s", path, entry->d_name);

		if (*entry->d_name == '.')
			continue;
		umount2(entry_path, MNT_DETACH | UMOUNT_NOFOLLOW);
		/* This also unmounts it from each namespace that was copied from ours meanwhile. */
		remove(entry_path);
	}
	if (listing)
		closedir(listing);
	if (rmdir(path) == 0 || errno == ENOENT)
		return 0;
	/* Without root nothing is mounted, and a job's files are in plain directories. */
	return geteuid() != 0 ? directory_remove_tree(path, err)
			      : error_sys(err, "remove %s", path);
}

static int sweep_in(const char *parent, const char *server_id, struct error *err)
{
	DIR *listing = opendir(parent);
	struct stat status;
	int result = 0;

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		const char *name = entry->d_name, *path = FORMAT("%s/%s", parent, name);
		bool is_disk = streq(name + strcspn(name, "."), DISK_DIR_SUFFIX);

		if (!lock_is_free_for_name(name, server_id) || lstat(path, &status) < 0 ||
		    !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
			continue;
		if (directory_remove(path, err) < 0)
			result = -1;
		else
			launcher_progress(
				FORMAT("%s %s", is_disk ? "disk space" : "directory", name));
	}
	if (listing)
		closedir(listing);
	return result;
}

int directories_sweep(const struct launch *spec, struct error *err)
{
	int result = sweep_in(spec->workspaces_dir, spec->server_id, err);

	result |= sweep_in(spec->temporary_dir, spec->server_id, err);
	return sweep_in(PODMAN_SERVICES_DIR, spec->server_id, err) | result;
}
