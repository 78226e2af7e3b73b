#include "common/base/tree.h"

#include <sys/syscall.h>

int tree_clone(int dir, const char *path)
{
	return open_tree(dir, path,
			 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
}

static int change(int dir, const char *path, struct mount_attr attributes)
{
	return mount_setattr(dir, path, AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
			     sizeof(attributes));
}

/* These flags have the same values as the attributes. */
int tree_restrict(int dir, const char *path, uint64_t flags)
{
	return change(dir, path, (struct mount_attr){ .attr_set = flags });
}

int tree_map_owners(int tree, int userns)
{
	return change(tree, "",
		      (struct mount_attr){ MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)userns });
}

int tree_attach(int tree, int dir, const char *path)
{
	return move_mount(tree, "", dir, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int open_resolving(int dir, const char *path, int flags, uint64_t resolve)
{
	const struct open_how how = { (unsigned)flags | O_CLOEXEC, flags & O_CREAT ? 0644 : 0,
				      resolve };

	return (int)syscall(SYS_openat2, dir, path, &how, sizeof(how));
}
