#include <libgen.h>

#include "common/base/pack.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

int tar_pack(const char *path, uint64_t max_bytes, struct error *err)
{
	struct packer packer = { .tar = { STDOUT_FILENO, max_bytes, err } };
	const char *last = basename(FORMAT("%s", path));

	pack_tree(&packer, path, streq(last, "/") || streq(last, "..") ? "." : last);
	if (pack_finish(&packer) == 0)
		return 0;
	file_classify_error(err);
	return error_prefix(err, "path");
}
