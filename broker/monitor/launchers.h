/*
 * A launcher lives as long as its control socket is open, and a runner as long as its stream is.
 * The monitor holds both, so a sandbox outlives any core, and no sandbox outlives the monitor. It
 * reads neither.
 */
#pragma once

#include "common/wire/message.h"

/* For the requests of these names. */
int launchers_start(const struct msg *request, struct error *err);
int launchers_start_sweeper(const struct msg *request, struct error *err);
int launchers_start_copier(const struct msg *request, struct error *err);
int launchers_stop(const struct msg *request, struct error *err);
int launchers_lend_cpu(const struct msg *request, struct error *err);
int launchers_publish(const struct msg *request, struct error *err);
int launchers_withdraw(const struct msg *request, struct error *err);

void launchers_stop_all(void);

/* Sends a new core each running one, with its ports. */
void launchers_tell_core(void);

/* For the next build, which takes them back one LAUNCHER or PUBLISHED at a time. */
int launchers_save(int journal, uint64_t *offset, struct error *err);
int launchers_restore(const struct msg *saved, struct error *err);
