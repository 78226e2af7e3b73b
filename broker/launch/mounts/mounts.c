#include "broker/launch/mounts/mounts.h"

#include "broker/launch/disk/disk.h"
#include "broker/launch/mounts/git.h"
#include "broker/launch/mounts/placeholder.h"
#include "broker/launch/mounts/sockets.h"
#include "broker/launch/mounts/sources.h"

int mounts_check(const struct launch *launch, struct error *err)
{
	const struct guard guard = { launch, err };

	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		if (sources_add(SOURCE_MOUNT, launch->mount_hosts.items[i], err) < 0)
			return -1;
	if (protect_own_programs(&guard) < 0 || git_cover(&guard) < 0)
		return -1;
	return sockets_cover(launch, err);
}

void mounts_release(const struct launch *launch)
{
	placeholders_release();
	disk_release(launch);
}
