/* SIGHUP: the policy is replaced whole, or not at all. */
#pragma once

void reload_start(void);
