/*
 * Makes a sandbox as it was before its first job, for `reuse: tenant`. Each part first clears what
 * it can and then checks, and only the check decides. An attached runner is never reset.
 */
#pragma once

#include "common/wire/message.h"

/* Before HOME is made. What goes wrong here is reported by reset_run(). */
void reset_prepare(void);

/* Blocks, so no call may be open. -1 unless the sandbox is known to be clean. */
int reset_run(struct error *err);
