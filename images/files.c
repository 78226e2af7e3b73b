#include "images/files.h"

#include <fts.h>
#include <stdio.h>
#include <sys/stat.h>

static FTS *walk(const char *path)
{
	return fts_open((char *[]){ unconst(path), NULL }, FTS_PHYSICAL | FTS_XDEV, NULL);
}

uint64_t files_size(const char *path)
{
	FTS *tree = walk(path);
	uint64_t size = 0;

	if (!tree)
		return 0;
	for (const FTSENT *entry; (entry = fts_read(tree));)
		if (entry->fts_info == FTS_F)
			size += (uint64_t)entry->fts_statp->st_blocks * S_BLKSIZE /
				MAX(entry->fts_statp->st_nlink, 1);
	fts_close(tree);
	return size;
}

int files_remove(const char *path, struct error *err)
{
	FTS *tree = walk(path);
	int result = 0;

	if (!tree)
		return error_sys(err, "remove %s", path);
	for (const FTSENT *entry; result == 0 && (entry = fts_read(tree));)
		if (entry->fts_info != FTS_D && remove(entry->fts_accpath) < 0 && errno != ENOENT)
			result = error_sys(err, "remove %.300s", entry->fts_path);
	fts_close(tree);
	return result;
}
