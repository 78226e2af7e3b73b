/* SIGHUP: the policy is replaced whole, or not at all. */
#pragma once

#include "common/wire/message.h"

void reload_start(void);
int reload_request(const struct msg *request, struct error *err);
