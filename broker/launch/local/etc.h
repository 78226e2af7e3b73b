/*
 * The host's programs need their settings in /etc, where even a file that all may read can hold a
 * password or a user's name. So a sandbox gets copies of the files that are, byte for byte, what
 * some installed package shipped. Those say no more about the host than /usr does.
 */
#pragma once

#include "common/wire/message.h"

/*
 * Finds or makes a directory with those copies in its `etc`, which stays as long as this process.
 * `path` is left empty if there can be none, as on a host without dpkg.
 */
void etc_provide(const struct launch *launch, char path[static PATH_MAX]);
