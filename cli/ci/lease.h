/*
 * Ties a step's sandbox to this process. A CI system cancels with a signal, on which a thread
 * removes the sandbox. For SIGKILL, or a machine that is lost, the sandbox has a short lease, which
 * that thread renews.
 */
#pragma once

#include "common/base/error.h"

/* Before any other thread starts. */
int lease_start(struct error *err);

/* A private server needs no lease, since it ends with us. */
void lease_hold(const char *sandbox_id, bool needs_lease);

/* Never returns if the step has been cancelled, since that thread is about to end the process. */
void lease_wait_if_cancelled(void);

/* Gives back the sandbox's own lifetime, for later steps. */
int lease_release(struct error *err);
