/*
 * A copier makes one snapshot's files, or reads them for one start. It is a launcher that stays
 * root only to open things and to clean up. Its child does the work, in a chroot and under a
 * filter, and speaks with the core on the stream:
 *
 *   COPY_TO_LAYER      DATA says that the jobs are paused. DRAINING answers that they may go on.
 *   COPY_TO_ARCHIVE    DATA is the archive, for which it gives CREDIT. It never looks into it.
 *   COPY_FROM_ARCHIVE  It sends DATA and END_INPUT, and takes CREDIT.
 *
 * For the first two, END_INPUT gets a RESULT with the size, and each PING a PONG once all is on the
 * disk. The draft becomes a snapshot when the store renames it, and is otherwise erased.
 */
#pragma once

#include "broker/launch/launcher.h"

/* Until the monitor says stop. */
void copier_run(const struct launch *spec);

/* Erases the snapshots that are marked so, and the drafts of copiers that have died. */
int copier_sweep(const struct launch *spec, struct error *err);
