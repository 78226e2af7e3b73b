#include "broker/launch/disk/erase.h"

#include <dirent.h>
#include <sys/file.h>

#include "broker/launch/directory.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/kubernetes/volume.h"
#include "broker/launch/launcher.h"
#include "common/wire/state_dir.h"

static int erase_if_removed(const char *workspaces_dir, const char *id, struct error *err)
{
	const char *path = FORMAT("%s/%s" REMOVED_SUFFIX, workspaces_dir, id);
	AUTO_FD int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (directory < 0)
		return errno == ENOENT ? 0 : error_sys(err, "open %s", path);
	/* Whoever has the lock comes here after letting go of it. */
	if (flock(directory, LOCK_EX | LOCK_NB) < 0)
		return 0;
	return volume_erase(directory, id, err) < 0 ? -1 : directory_remove_tree(path, err);
}

void erase_own_workspace(const struct launch *launch)
{
	struct error trouble;

	kept_close();
	if (*launch->workspace_id &&
	    erase_if_removed(launch->workspaces_dir, launch->workspace_id, &trouble) < 0)
		launcher_left_behind("a removed workspace", trouble.message);
}

int erase_sweep(const struct launch *spec, struct error *err)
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
