/* How `cordon run` chooses its server, for the commands that choose in the same way. */
#pragma once

#include "cli/options.h"

/* Otherwise the command starts one for itself. */
bool run_uses_server(const struct options *options);

/* Refuses the flags that only a server's or a file's policy may decide. */
int run_check_flags(const struct options *options, bool is_remote, struct error *err);
