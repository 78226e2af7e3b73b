#include "broker/launch/local/image.h"

#include <stdio.h>
#include <sys/file.h>

#include "broker/launch/program.h"
#include "common/base/image.h"
#include "common/base/process.h"
#include "common/wire/image_store.h"
#include "common/wire/state_dir.h"

#define NAMED_RECORD(launch)                                                                       \
	FORMAT("%s/" IMAGES_DIR "/" IMAGES_NAMES "/%s", (launch)->state_dir,                       \
	       digest_of(slice_of_text((launch)->image)).text)
#define KEPT_RECORD(launch)                                                                        \
	FORMAT("%s/%s/" WORKSPACE_ROOT_RECORD, (launch)->workspaces_dir, (launch)->workspace_id)

#define SNAPSHOTS_RECORD(launch)                                                                   \
	FORMAT("%s/%s/" WORKSPACE_ROOT_RECORD, SNAPSHOTS_PATH(launch), *(launch)->layers.items)

/* Whoever else could write the store could choose what root mounts. */
static int check_store(const struct launch *launch, struct error *err)
{
	struct stat status;

	if (!*launch->state_dir)
		return error_set(err, ERR_UNAVAILABLE,
				 "image: there is no HOME to store it in; set that, or a policy's "
				 "state_dir");
	if (stat(launch->state_dir, &status) == 0 && !is_our_directory(&status))
		return error_set(err, ERR_UNAVAILABLE, "image: " STATE_DIR_RULE ": %s",
				 launch->state_dir);
	return 0;
}

/*
 * A record that has no name left was collected just before the lock, and perhaps its layers too.
 * A pull may have put another in its place.
 */
static int read_record(struct image *image, const char *path, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || flock(fd, LOCK_SH) < 0 || fstat(fd, &status) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "image: read %s", path);
	if (!status.st_nlink)
		return read_record(image, path, err);
	if (!(image->record = image_record_read(fd)))
		return error_set(err, ERR_UNAVAILABLE,
				 "image: its record %s is damaged, or of a later version", path);
	image->lock = fd_take(&fd);
	return 0;
}

int image_look_up(struct image *image, const struct launch *launch, struct error *err)
{
	*image = (struct image){ .lock = -1 };
	if (!*launch->image)
		return 0;
	if (check_store(launch, err) < 0 ||
	    (launch_keeps_root(launch) && read_record(image, KEPT_RECORD(launch), err) < 0))
		return -1;
	image->is_kept = image->record;
	if (!image->record && launch->has_writable_root && launch->layers.count &&
	    read_record(image, SNAPSHOTS_RECORD(launch), err) < 0)
		return -1;
	if (!image->record)
		return read_record(image, NAMED_RECORD(launch), err);
	if (streq(text_at(image->record, "name"), launch->image))
		return 0;
	if (!image->is_kept)
		return error_set(err, ERR_CONFLICT,
				 "image: the snapshot's root was made on %.200s, and needs that",
				 image_familiar(text_at(image->record, "name")));
	return error_set(
		err, ERR_CONFLICT,
		"image: the kept root was made on %.200s, so its profile needs that image; or "
		"`root: read-only`, which still gives " SANDBOX_WORKSPACE,
		image_familiar(text_at(image->record, "name")));
}

/* Each line of its output is progress. */
static enum wait_result follow(struct program *run)
{
	enum wait_result result;

	while ((result = program_wait(run, UNLIMITED)) == WAIT_READY)
		for (const uint8_t *end;
		     (end = memchr(buffer_bytes(&run->output), '\n', buffer_size(&run->output)));) {
			size_t length = (size_t)(end - buffer_bytes(&run->output));

			launcher_progress(FORMAT("%.*s", (int)MIN(length, 200),
						 (const char *)buffer_bytes(&run->output)));
			buffer_consume(&run->output, length + 1);
		}
	return result;
}

static int pull(const struct launch *launch, struct error *err)
{
	AUTO_PROGRAM struct program run = { .heeds_stop = true };
	char path[PATH_MAX];
	const char *argv[] = { path,          launch->state_dir,     "pull-if-missing",
			       launch->image, launch->registry_auth, NULL };
	const int fds[] = { PROGRAM_SOCKET, PROGRAM_SOCKET, PROGRAM_ERRORS };

	path_format(path, "%.*s/cordon-image",
		    (int)(strrchr(launch->runner_path, '/') - launch->runner_path),
		    launch->runner_path);
	launcher_progress(FORMAT("pulling %s", image_familiar(launch->image)));
	if (program_start(&run, PROGRAM_IMAGE, argv, fds, COUNT(fds), err) < 0)
		return -1;

	bool has_ended = follow(&run) == WAIT_ENDED;

	/* Not a kill, so that it can remove its draft. */
	if (program_reap(&run, has_ended ? 0 : SIGTERM) == 0)
		return 0;
	return has_ended ? error_set(err, ERR_UNAVAILABLE, "image: cannot pull %s: %s",
				     image_familiar(launch->image),
				     *run.tail.text ? stderr_tail_text(&run.tail) : "it was killed")
			 : launcher_stopped(err);
}

int image_open(struct image *image, const struct launch *launch, struct error *err)
{
	const char *name = image_familiar(launch->image);

	if (image_look_up(image, launch, err) < 0)
		return -1;
	if (image->record || !*launch->image)
		return 0;
	if (!launch->may_pull)
		return error_set(
			err, ERR_UNAVAILABLE,
			"image: %s is not on this host, and the profile has `pull: "
			"never`; run `cordon image pull --policy FILE %s` there, or import it",
			name, name);
	if (pull(launch, err) < 0 || image_look_up(image, launch, err) < 0)
		return -1;
	return image->record ? 0
			     : error_set(err, ERR_UNAVAILABLE,
					 "image: %s was removed as it was pulled; try again", name);
}

int image_keep(const struct image *image, const struct launch *launch, struct error *err)
{
	if (!launch_keeps_root(launch) || image->is_kept)
		return 0;

	const char *path = KEPT_RECORD(launch), *draft = FORMAT("%s" DRAFT_SUFFIX, path);
	AUTO_FD int directory = open(FORMAT("%s/%s", launch->workspaces_dir, launch->workspace_id),
				     O_RDONLY | O_CLOEXEC);
	AUTO_FD int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0 || json_dumpfd(image->record, fd, JSON_COMPACT) < 0 || fsync(fd) < 0 ||
	    rename(draft, path) < 0 || fsync(directory) < 0)
		return error_sys(err, "write %s", path);
	return 0;
}

bool image_is_outdated(const struct image *image, const struct launch *launch)
{
	struct image now = { .lock = -1 };
	struct error unknown;
	bool differs = image_look_up(&now, launch, &unknown) == 0 &&
		       !streq(text_at(now.record, "id"), text_at(image->record, "id"));

	image_done(&now);
	return differs;
}

void image_done(struct image *image)
{
	json_decref(image->record);
	image->record = NULL;
	fd_close(&image->lock);
}
