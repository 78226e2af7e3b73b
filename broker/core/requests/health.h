/* Whether the server can do any work. Anyone may ask, so the answer has no reason in it. */
#pragma once

#include "broker/core/requests/request.h"

int health_init(struct error *err);

/* Takes HEALTH. */
void health_take(const struct msg *msg);
