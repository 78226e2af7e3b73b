#include "broker/launch/directory.h"

#include <dirent.h>
#include <sys/stat.h>

#include "broker/launch/claim.h"
#include "broker/launch/docker/door.h"
#include "broker/launch/docker/settings.h"
#include "broker/launch/launcher.h"
#include "common/wire/identity.h"

void directory_remove(const char *path)
{
	/* Podman's conmon writes `oom` where it was started. */
	static const char *const others[] = { DOOR_NAME, BLANK_NAME, PODMAN_SOCKET_NAME, "oom" };
	AUTO_FD int dir = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	/* The engine makes a directory of a mount's source that it finds missing. */
	for (size_t i = 0; i < IDENTITY_FILES + COUNT(others); i++) {
		const char *name =
			i < IDENTITY_FILES ? identity_files[i] : others[i - IDENTITY_FILES];

		if (unlinkat(dir, name, 0) < 0)
			unlinkat(dir, name, AT_REMOVEDIR);
	}
	rmdir(path);
}

static void sweep_directories_in(const char *parent, const char *server_id)
{
	DIR *listing = opendir(parent);
	char path[PATH_MAX];
	struct stat status;

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		if (!claim_has_lapsed_on(entry->d_name, server_id) ||
		    path_format(path, "%s/%s", parent, entry->d_name) < 0 ||
		    lstat(path, &status) < 0 || status.st_uid != geteuid())
			continue;
		directory_remove(path);
		if (lstat(path, &status) < 0 &&
		    path_format(path, "directory %s", entry->d_name) == 0)
			launcher_progress(path);
	}
	if (listing)
		closedir(listing);
}

void directories_sweep(const struct launch *place)
{
	sweep_directories_in(place->temporary_dir, place->server_id);
	sweep_directories_in(PODMAN_SERVICES_DIR, place->server_id);
}
