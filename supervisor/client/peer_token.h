/* A local user needs no key: the monitor looks at their connection, and gives a token for one. */
#pragma once

#include "common/wire/message.h"

/* Blocks, since the monitor answers at once. Leaves `token` empty if there is none to be had. */
void peer_token_fetch(int connection_fd, char token[static KEY_MAX + 1]);
