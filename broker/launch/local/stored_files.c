#include "broker/launch/local/stored_files.h"

#include <dirent.h>

#include "broker/launch/local/overlay.h"
#include "common/base/tree.h"

static bool has_entries(int layer, const char *path)
{
	AUTO_FD int fd = open_resolving(layer, path, O_RDONLY | O_DIRECTORY,
					RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd_take(&fd));
	size_t count = 0;

	/* Two are "." and "..". */
	while (listing && count < 3 && readdir(listing))
		count++;
	if (listing)
		closedir(listing);
	return count == 3;
}

static bool is_in_any_layer(const struct overlay *overlay, const char *path)
{
	for (size_t i = 0; i < overlay->count; i++)
		if (has_entries(overlay->layers[i], path))
			return true;
	return false;
}

static struct image_user find_user(const struct overlay *overlay, const char *user)
{
	struct buffer lists[ACCOUNT_LISTS] = { 0 };

	for (size_t i = 0; *user && i < ACCOUNT_LISTS; i++)
		overlay_read(overlay, identity_paths[i], ACCOUNT_LIST_BYTES_MAX, &lists[i]);

	struct image_user found = image_user_find(user, lists);

	for (size_t i = 0; i < ACCOUNT_LISTS; i++)
		buffer_done(&lists[i]);
	return found;
}

void stored_files_find(struct stored_files *files, const struct launch *launch, const json_t *image)
{
	const struct directories all = directories_of_launch(launch);
	const json_t *layers = json_object_get(image, "layers");
	AUTO_FD int store = !layers ? -1 : open(LAYERS_PATH(launch), O_PATH | O_CLOEXEC);
	struct overlay overlay = { .count = json_array_size(layers) };

	*files = (struct stored_files){ 0 };
	for (size_t i = 0; i < overlay.count; i++)
		overlay.layers[i] = openat(store, json_string_value(json_array_get(layers, i)),
					   O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	for (const struct directory *each = all.items; each < all.items + all.count; each++)
		if (each->takes_images_files && is_in_any_layer(&overlay, each->path))
			files->hidden.items[files->hidden.count++] = *each;
	files->user = find_user(&overlay, text_at(image, "user"));
	for (size_t i = 0; i < overlay.count; i++)
		fd_close(&overlay.layers[i]);
}
