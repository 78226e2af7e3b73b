/*
 * A local user needs no key: the broker looks at their connection, and gives a pass to use
 * as one.
 */
#pragma once

#include "common/wire/message.h"

void pass_init(int desk_fd);

/* Blocks, since the broker answers at once. Leaves `pass` empty if there is none to be had. */
void pass_fetch(int connection_fd, char pass[static KEY_MAX + 1]);
