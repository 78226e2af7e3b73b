/* A read-only mount does not keep a job from connecting to a socket in it, or writing to a FIFO. */
#pragma once

#include "common/wire/message.h"

/* Lists a cover for each that is there now, unless the runner will shut them all out by itself. */
int sockets_cover(const struct launch *launch, struct error *err);
