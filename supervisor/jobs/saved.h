/*
 * Background jobs as a supervisor leaves them for the next, in a journal that the monitor holds.
 * Each has a slot: a page for its SAVED_JOB, and then its backlog.
 */
#pragma once

#include "supervisor/jobs/backlog.h"

/* Waits until the last supervisor has done with the journal, and then gives each job, oldest first.
 */
typedef int saved_reader(const struct msg *job, uint64_t backlog_base, struct error *err);
int saved_open(saved_reader *reader, struct error *err);
void saved_close(void);

/* These name a slot by its backlog. */
int saved_begin(struct backlog *backlog, struct error *err);
int saved_update(const struct backlog *backlog, const struct msg *job, struct error *err);
void saved_end(struct backlog *backlog); /* also takes one that never began */
