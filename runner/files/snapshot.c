#include "runner/files/snapshot.h"

#include <mntent.h>

#include "common/base/arena.h"
#include "common/base/io.h"
#include "common/base/pack.h"
#include "common/wire/directories.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"
#include "runner/jobs/pause.h"
#include "runner/uplink.h"

/* These last until this child exits. */
static struct directories directories;
static struct buffer mount_points; /* each ends with NUL */
static struct arena arena;

/* By their real paths, as the table of mounts has them. */
static int find_places(struct error *err)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	int failed = !table;

	directories = directories_of_setup(&uplink_setup);
	for (size_t i = 0; i < directories.count; i++) {
		char *real = arena_alloc(&arena, 1, PATH_MAX);

		failed |= !real ||
			  !(directories.items[i].path = realpath(directories.items[i].path, real));
	}
	for (const struct mntent *mount; !failed && (mount = getmntent(table));)
		for (size_t i = 0; i < directories.count; i++)
			if (after_prefix(mount->mnt_dir, FORMAT("%s/", directories.items[i].path)))
				failed |= buffer_append(&mount_points, mount->mnt_dir,
							strlen(mount->mnt_dir) + 1);
	if (failed)
		error_sys(err, "find the sandbox's directories");
	if (table)
		endmntent(table);
	return failed ? -1 : 0;
}

static bool is_in_mount(const char *path)
{
	for (struct slice left = buffer_slice(&mount_points); left.size;)
		if (path_is_within(path, slice_take_field(&left)))
			return true;
	return false;
}

int snapshot_pause(struct error *err)
{
	if (pause_stop_others(err) < 0)
		return -1;
	if (write_all(STDOUT_FILENO, "", 1) < 0 || read_full(STDIN_FILENO, &(char){ 0 }, 1) < 0)
		return error_sys(err, "wait for the snapshot");
	return 0;
}

static bool choose(struct packer *packer UNUSED, const char *path, const char *name UNUSED)
{
	return !is_in_mount(path);
}

int snapshot_save(struct error *err)
{
	struct packer packer = { .tar = { STDOUT_FILENO, UNLIMITED, err, .is_exact = true },
				 .choose = choose };

	if (find_places(err) < 0 || pause_stop_others(err) < 0)
		return -1;
	for (size_t i = 0; i < directories.count; i++)
		if (directory_lasts(&directories.items[i]))
			pack_tree(&packer, directories.items[i].path, directories.items[i].name);
	if (pack_finish(&packer) == 0)
		return 0;
	file_classify_error(err);
	return -1;
}

/* The two tops keep the modes that every sandbox starts with. */
static int place(char name[static PATH_MAX], struct error *err)
{
	const char *rest = strchr(name, '/');

	if (!rest)
		return 0;

	const char *top = FORMAT("%.*s", (int)(rest - name), name);
	const struct directory *directory = directories_find(&directories, top);

	if (!directory)
		return error_set(err, ERR_CONFLICT, SNAPSHOT_IS_HIDDEN, snapshot_part_title(top));
	if (path_format(name, "%s", FORMAT("%s%s", directory->path, rest)) < 0)
		return file_error(err, directory->path);
	return !is_in_mount(name);
}

int snapshot_restore(struct error *err)
{
	if (find_places(err) < 0)
		return -1;
	return tar_unpack(SANDBOX_TMP, (struct unpacking){ .is_exact = true, .place = place }, err);
}
