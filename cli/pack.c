#include "cli/archive.h"
#include "common/base/log.h"

static int status;

static void on_left_out(const char *path)
{
	log_line("left out %s: it is a socket or a device", path);
	status = EXIT_INCOMPLETE;
}

int archive_pack(const struct packing *packing, int out_fd, struct error *err)
{
	struct packer packer = { .tar = { out_fd, UNLIMITED, err },
				 .choose = packing->choose,
				 .on_left_out = on_left_out,
				 .meets_files_twice = packing->choose,
				 .context = packing->context };

	status = 0;
	pack_tree(&packer, packing->source, packing->name);
	return pack_finish(&packer) < 0 ? -1 : status;
}
