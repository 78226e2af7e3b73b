/*
 * Has leftovers removed: what a killed launcher made, or an engine was not there to remove. The
 * work is done by a sweeper, one target at a time: the host, then each engine that the policy
 * names.
 */
#pragma once

#include "broker/core/base/core.h"

int sweep_init(struct error *err);

/* Sweeps now, and again in a moment, since an engine may yet finish what a dead launcher began. */
void sweep_soon(void);

void sweep_now(void);

bool sweep_is_running(void);

/* Whether the last round asked engines, and all of them were away. */
bool sweep_found_no_engine(void);

/* They are told what goes, and then how the round ended. */
extern struct waiters sweep_waiters;
