/* The runner's side of a snapshot: FILE_PAUSE, FILE_SAVE and FILE_RESTORE. */
#pragma once

#include "common/base/error.h"

int snapshot_pause(struct error *err);

/* An archive has /workspace as `files` and HOME as `home`, with no mount that lies in them. */
int snapshot_save(struct error *err);
int snapshot_restore(struct error *err);
