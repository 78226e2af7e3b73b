#include "common/wire/directories.h"

#include "common/wire/state_dir.h"

struct mounted {
	struct strings lists[2];
};

static bool is_mounted(const struct mounted *mounted, const char *path)
{
	for (const struct strings *list = mounted->lists; list < mounted->lists + 2; list++)
		for (size_t i = 0; i < list->count; i++)
			if (path_is_within(path, list->items[i]))
				return true;
	return false;
}

static const char *choose_home(const char *asked, bool has_writable_root,
			       const struct mounted *mounted)
{
	/* It goes into /etc/passwd and PATH. */
	if (asked && path_is_clean(asked) && !strpbrk(asked, ":\n"))
		return asked;
	if (has_writable_root)
		return ROOTS_HOME;
	/* What lies in a mount of all the homes is not ours to make. */
	return is_mounted(mounted, "/home") ? SANDBOX_TMP "/home" : SANDBOX_HOME;
}

static bool needs_own_mount(const char *home)
{
	static const char *const taken[] = { SANDBOX_WORKSPACE, SANDBOX_TMP,
					     SANDBOX_VAR_TMP,   "/dev",
					     "/proc",           "/sys" };

	for (size_t i = 0; i < COUNT(taken); i++)
		if (path_is_within(home, taken[i]))
			return false;
	return true;
}

static struct directories list(const struct limits *limits, const char *asked_home,
			       bool has_writable_root, const struct mounted *mounted)
{
	const char *home = choose_home(asked_home, has_writable_root, mounted);
	enum space temporary = limits->is_shared ? SPACE_DISK : SPACE_TMP;
	const struct directory all[DIRECTORIES_MAX] = {
		{ SANDBOX_WORKSPACE, WORKSPACE_FILES, 0755, SPACE_DISK, true },
		{ SANDBOX_TMP, DIRECTORY_TMP, 01777, temporary },
		/* A writable root has these two already. */
		{ has_writable_root ? NULL : SANDBOX_VAR_TMP, DIRECTORY_VAR_TMP, 01777, temporary },
		{ has_writable_root || !needs_own_mount(home) ? NULL : home, WORKSPACE_HOME, 0755,
		  limits->on_disk & SPACE_DISK ? SPACE_DISK : temporary,
		  !streq(home, SANDBOX_HOME) },
	};
	struct directories directories = { .home = home };

	for (size_t i = 0; i < COUNT(all); i++)
		if (all[i].path && !is_mounted(mounted, all[i].path))
			directories.items[directories.count++] = all[i];
	return directories;
}

struct directories directories_of_launch(const struct launch *launch)
{
	return list(&launch->limits, launch->home, launch->has_writable_root,
		    &(struct mounted){ { launch->mount_paths } });
}

struct directories directories_of_setup(const struct setup *setup)
{
	return list(&setup->limits, setup->home, setup->has_writable_root,
		    &(struct mounted){ { setup->writable_mounts, setup->read_only_mounts } });
}

const struct directory *directories_find(const struct directories *directories, const char *wanted)
{
	for (size_t i = 0; i < directories->count; i++)
		if (streq(directories->items[i].path, wanted) ||
		    streq(directories->items[i].name, wanted))
			return &directories->items[i];
	return NULL;
}

bool directories_use(const struct directories *directories, enum space space)
{
	for (size_t i = 0; i < directories->count; i++)
		if (directories->items[i].space == space)
			return true;
	return false;
}
