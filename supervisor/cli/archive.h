/*
 * Host files to and from tar streams. Both return an exit status, and log what they leave out. An
 * error has errnum EPIPE if the fault lies at the stream's other end.
 */
#pragma once

#include "common/base/error.h"

#define EXIT_INCOMPLETE 1

/* The top entry is called `name`. */
int archive_pack(const char *source, const char *name, int out_fd, struct error *err);

/*
 * The top entry becomes `name` in `directory`, whatever the archive calls it. The archive is
 * hostile: nothing outside that one name is written, and no link out of it is made or followed.
 */
int archive_extract(int in_fd, const char *directory, const char *name, struct error *err);
