/* Flushes the audit log from a thread, so that a slow disk holds up no request. */
#pragma once

#include "common/base/error.h"

/* Both descriptors must stay open for good. dup3() may give the log's number to another file. */
int audit_sync_start(int log_fd, int state_fd, struct error *err);

/* Something has been written. It is on the disk within a second, if the disk keeps up. */
void audit_sync_soon(void);

/* The log has moved on to another file. Takes a descriptor of the old one. */
void audit_sync_rotated(int old_fd);

/* Waits for the disk. */
void audit_sync_now(void);

/* The errno of a flush that has failed since the last call, or 0. */
int audit_sync_take_failure(void);
