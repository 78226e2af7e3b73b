#include "runner/files/change.h"

#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/pack.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

/* Or a request about the sandbox's own files could empty a folder of the host's. */
static int locate_unmounted(const char *path, char whole[static PATH_MAX], struct error *err)
{
	char *last = FORMAT("%s", path);

	/* The one of libgen.h skips a final slash. */
	if (streq(last = basename(last), ".") || streq(last, ".."))
		return error_set(err, ERR_INVALID, "path: %.700s must end with a name", path);
	if (file_locate(path, whole) < 0 ||
	    faccessat(AT_FDCWD, whole, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return file_error(err, path);

	FILE *table = setmntent("/proc/self/mounts", "re");
	int result = table ? 0 : error_sys(err, "read /proc/self/mounts");

	for (const struct mntent *mount; result == 0 && (mount = getmntent(table));)
		if (path_is_within(mount->mnt_dir, whole))
			result = error_set(err, ERR_CONFLICT,
					   "path: %.700s is a mount point; name what is in it",
					   mount->mnt_dir);
	if (table)
		endmntent(table);
	return result;
}

static int remove_tree(const char *path, struct error *err)
{
	FTS *tree = fts_open((char *[]){ unconst(path), NULL }, FTS_PHYSICAL, NULL);
	int result = tree ? 0 : file_error(err, path);

	for (const FTSENT *entry; result == 0 && (entry = fts_read(tree));)
		if (entry->fts_info != FTS_D && remove(entry->fts_accpath) < 0 && errno != ENOENT)
			result = file_write_error(err, entry->fts_path);
	if (result == 0 && errno)
		result = file_error(err, path);
	if (tree)
		fts_close(tree);
	return result;
}

int change_delete(const char *path, struct error *err)
{
	char whole[PATH_MAX];

	return locate_unmounted(path, whole, err) < 0 ? -1 : remove_tree(whole, err);
}

static _Noreturn void pack_into(int fd, const char *path, const char *name)
{
	struct error err;
	struct packer packer = { .tar = { fd, UNLIMITED, &err, .is_exact = true } };

	pack_tree(&packer, path, name);
	_exit(pack_finish(&packer) < 0);
}

static int copy_as(const char *from, const char *directory, const char *name, struct error *err)
{
	int ends[2], ending = -1;
	pid_t packer = pipe(ends) < 0 ? -1 : fork();

	if (packer == 0) {
		close(ends[0]);
		pack_into(ends[1], from, name);
	}
	if (packer < 0 || close(ends[1]) < 0 || dup2(ends[0], STDIN_FILENO) < 0 ||
	    close(ends[0]) < 0)
		return error_sys(err, "start to copy %.700s", from);

	int result = tar_unpack(directory, (struct unpacking){ .is_exact = true }, err);

	close(STDIN_FILENO);
	waitpid(packer, &ending, 0);
	/* An archive that ends early is all that the reader knows of the packer's failure. */
	if (result < 0 ? err->code == ERR_INVALID : ending != 0)
		return error_set(err, ERR_DENIED, "from: not all of %.700s can be read", from);
	return result;
}

/* The source goes only once the copy is whole, and has its name. */
static int move_across(const char *from, const char *to, struct draft *draft, struct error *err)
{
	const char *parent = dirname(FORMAT("%s", to));
	struct error first;

	if (access(dirname(FORMAT("%s", from)), W_OK) < 0)
		return file_write_error(err, from);
	if (copy_as(from, parent, draft->temporary, err) == 0) {
		if (renameat(draft->dir, draft->temporary, draft->dir, draft->name) == 0)
			return remove_tree(from, err);
		file_write_error(err, to);
	}
	remove_tree(FORMAT("%s/%s", parent, draft->temporary), &first);
	return -1;
}

int change_move(const char *from, const char *to, struct error *err)
{
	AUTO_DRAFT struct draft draft = { -1, -1 };
	char source[PATH_MAX], target[PATH_MAX];

	if (locate_unmounted(from, source, err) < 0) {
		if (after_prefix(err->message, "path: "))
			memcpy(err->message, "from",
			       strlen("from")); /* NOLINT(bugprone-not-null-terminated-result) */
		return -1;
	}
	if (draft_begin(&draft, to) < 0 || file_locate(to, target) < 0)
		return file_write_error(err, to);
	if (rename(source, target) == 0)
		return 0;
	if (errno == EINVAL)
		return error_set(err, ERR_CONFLICT, "to: %.700s lies within what is to be moved",
				 to);
	return errno == EXDEV ? move_across(source, target, &draft, err)
			      : file_write_error(err, to);
}

int change_make_directory(const char *path, struct error *err)
{
	struct stat status;

	if (path_make_directories(path, 0755) < 0 || stat(path, &status) < 0)
		return file_write_error(err, path);
	return S_ISDIR(status.st_mode)
		       ? 0
		       : error_set(err, ERR_CONFLICT, "path: %.700s is not a directory", path);
}
