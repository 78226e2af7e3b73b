/*
 * In someone else's container or account the runner is not PID 1. It must then collect its jobs'
 * orphans and end them by itself, and touch nothing else.
 */
#pragma once

#include "common/base/error.h"

extern bool runner_is_attached;

/* Removes the file that this process was started from, if it is a delivered copy. */
int attached_remove_file(const char *path);

int attached_start(const char *path, struct error *err);
/* Ends every process that a job started. */
void attached_end_jobs(void);
