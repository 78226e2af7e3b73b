/*
 * Has leftovers removed: what a killed launcher made, or an engine was not there to remove. The
 * work is done by a child, one place at a time: the host, then each engine that the policy names.
 */
#pragma once

#include "common/base/error.h"

int sweep_init(struct error *err);
void sweep_done(void);

/* Sweeps now, and again in a moment, since an engine may yet finish what a dead launcher began. */
void sweep_soon(void);

/* Tells each client that waits for no sandbox what goes, and then how it ended. */
void sweep_now(void);

bool sweep_is_running(void);
