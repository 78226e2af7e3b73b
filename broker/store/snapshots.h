/* Snapshots' records, and their directories' names. A copier writes their files, and waits for the
 * disk. */
#pragma once

#include "common/wire/message.h"

/* Gives a SNAPSHOT_RECORD for each. `directory` is only for messages, since it is the working one.
 */
int snapshots_list(const char *directory, void (*take)(const struct msg *msg), struct error *err);

int snapshots_change(const struct snapshot_info *snapshot, struct error *err);
