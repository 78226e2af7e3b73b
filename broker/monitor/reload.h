/* SIGHUP: the policy is replaced whole, or not at all. */
#pragma once

#include <stdbool.h>

void reload_start(void);
