/* The local backend: namespaces of our own, over an image or the host's /usr. Runs in a launcher.
 */
#include "broker/launch/cpu.h"
#include "broker/launch/directory.h"
#include "broker/launch/disk/disk.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/id_map.h"
#include "broker/launch/local/etc.h"
#include "broker/launch/local/ids.h"
#include "broker/launch/local/image.h"
#include "broker/launch/local/jail.h"
#include "broker/launch/local/stored_files.h"
#include "broker/launch/mounts/mounts.h"
#include "broker/launch/snapshot/copier.h"
#include "common/base/userns.h"
#include "common/wire/image_store.h"

#define IMAGE_CHECK_INTERVAL_MS (2 * SECOND_MS)

/* Until the runner has gone, or the monitor says stop. */
static void wait_for_end(struct jail *jail, const struct image *image, int cpu_requests)
{
	struct pollfd fds[] = { { jail->run.errors, POLLIN }, { cpu_requests, POLLIN } };
	bool checks_image = image->record && jail->launch->may_be_spare;

	while (jail->run.errors >= 0) {
		enum wait_result result = launcher_wait(
			fds, COUNT(fds),
			checks_image ? now_ms() + IMAGE_CHECK_INTERVAL_MS : UNLIMITED, true);

		if (result == WAIT_STOPPED)
			return;
		if (result == WAIT_TIMED_OUT && image_is_outdated(image, jail->launch)) {
			launcher_outdated();
			checks_image = false;
		}
		if (fds[0].revents)
			program_read_errors(&jail->run);
		if (fds[1].revents && cpu_take_request(cpu_requests)) {
			AUTO_FD int cgroup = cgroup_open_cpu(&jail->cgroup);

			cpu_lend(cgroup);
		}
	}
}

/* From here the launch's user is the jobs' root. In the profile's mounts, that stands for its
 * `user`. */
static int take_block_of_ids(struct launch *launch, struct owners *owners, struct error *err)
{
	char uids[IDS_MAP_SIZE], gids[IDS_MAP_SIZE];
	uint64_t first;

	if (ids_claim_block(&first, err) < 0)
		return -1;
	if ((owners->layers = userns_create(ID_MAP(launch, first), ID_MAP(launch, first))) < 0 ||
	    (launch->has_user && launch->mount_hosts.count &&
	     (owners->mounts = userns_create(ids_map_mounts(uids, launch->uid, first),
					     ids_map_mounts(gids, launch->gid, first))) < 0))
		return userns_explain(err);
	launch->uid = launch->gid = first;
	return 0;
}

/*
 * Under a read-only root, what belongs to the image's own user is shown as the jobs'. An ordinary
 * user's images are all that user's already.
 */
static int open_image(struct image *image, struct jail *jail, struct error *err)
{
	const struct launch *launch = jail->launch;
	struct stored_files files;

	if (image_open(image, launch, err) < 0)
		return -1;
	stored_files_find(&files, launch, image->record);
	if (!launch->layers.count)
		jail->layout.hidden = files.hidden;
	jail->image_record = image->lock;
	if (geteuid() != 0 || launch->has_writable_root || !files.user.uid)
		return 0;
	jail->owners.layers = id_map_create(files.user.uid, files.user.gid, launch);
	return jail->owners.layers < 0 ? userns_explain(err) : 0;
}

static int map_snapshot(struct jail *jail, struct error *err)
{
	if (!jail->launch->layers.count)
		return 0;
	jail->owners.snapshot = id_map_create(WORKSPACE_OWNER, WORKSPACE_OWNER, jail->launch);
	return jail->owners.snapshot < 0 ? userns_explain(err) : 0;
}

static int prepare(struct jail *jail, const json_t *image, struct error *err)
{
	if (!image)
		etc_provide(jail->launch, jail->layout.settings);
	return jail_prepare(jail, image, err);
}

static void run(struct launch *launch, struct error *cause)
{
	static struct jail jail;
	const int fds[] = { LAUNCHER_FD_STREAM, LAUNCHER_FD_STREAM, PROGRAM_ERRORS };
	AUTO_FD int cpu_requests = cpu_open_requests();
	struct image image = { .lock = -1 };

	jail.launch = launch;
	jail.owners = (struct owners){ -1, -1, -1 };
	jail.layout.directories = directories_of_launch(launch);
	jail.holds_parts = geteuid() == 0 && *launch->workspaces_dir;
	/* The image comes first, since a pull is long and the mounts are checked as they are now.
	 */
	if ((!launch->has_writable_root || take_block_of_ids(launch, &jail.owners, cause) == 0) &&
	    open_image(&image, &jail, cause) == 0 && map_snapshot(&jail, cause) == 0 &&
	    mounts_check(launch, cause) == 0 && disk_provide(launch, cause) == 0 &&
	    image_keep(&image, launch, cause) == 0 && prepare(&jail, image.record, cause) == 0) {
		launcher_launched(jail.cgroup.trouble.message,
				  FORMAT("%.80s", text_at(image.record, "id")), 0);
		if (jail_start(&jail, fds, COUNT(fds), cause) == 0) {
			wait_for_end(&jail, &image, cpu_requests);
			jail_end(&jail, cause);
		}
	}
	jail_done(&jail);
	image_done(&image);
}

static json_t *describe(struct launch *launch)
{
	struct image image;
	struct error err;

	/* Which block is settled only at a real start. */
	if (launch->has_writable_root)
		launch->uid = launch->gid = ID_BLOCKS_START + ID_BLOCK_SIZE;
	if (image_look_up(&image, launch, &err) < 0 || disk_add_mounts(launch, &err) < 0)
		return json_pack("{ss}", "refused", err.message);

	AUTO_JSON json_t *unknown = *launch->image ? json_object() : NULL;
	json_t *settings = layout_describe(launch, image.record ?: unknown, NULL);

	image_done(&image);
	return settings;
}

/* Also whatever the launchers of other backends leave on this host. */
static int sweep(const struct launch *spec, struct error *err)
{
	int result = kept_sweep(spec, err);

	result |= directories_sweep(spec, err);
	result |= copier_sweep(spec, err);
	return cgroup_sweep(spec, err) | result;
}

const struct backend_driver local_driver = { run, mounts_release, describe, sweep, copier_run };
