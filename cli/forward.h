/* `cordon port --forward`: a listener on this machine, whose connections go through the API. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

/* Returns only on failure, as when the sandbox has gone. */
int forward_port(const char *sandbox, uint16_t port, uint16_t local_port, struct error *err);
