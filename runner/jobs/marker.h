/*
 * Tells which job a process belongs to. Ancestry cannot: a job can leave its session, and orphans
 * all become the runner's children. So each job gets its own value of RLIMIT_LOCKS, which Linux
 * inherits across fork and exec and otherwise ignores, and a filter stops the job from changing it.
 * gVisor refuses to set that limit, so there it is RLIMIT_RSS, which Linux ignores too.
 */
#pragma once

#include "common/base/error.h"

/* After processes_init(). Sets errno. */
int marker_init(bool is_in_gvisor);
/* No other runner has the same. */
uint64_t marker_first(void);
/* For a job of this starter's, who is under STARTERS_MAX. */
uint64_t marker_next(uint64_t starter);

/* Marks the calling process for good. Sets errno. */
int marker_set(uint64_t marker);

/* 0 if the process is gone. */
uint64_t marker_of(pid_t pid);

/*
 * Sends SIGKILL to every process with the marker, with no fork and no allocation. Returns whether
 * it found any, the unreaped included; false proves that the job has no process left.
 */
bool marker_kill(uint64_t marker);

/* Whether that holds for a process of the job. */
bool marker_any(uint64_t marker, bool (*holds)(pid_t pid));

/* Marks that starter's jobs so far, for the next function to kill as marker_kill() does. */
void marker_revoke(uint64_t starter);
bool marker_kill_revoked(void);
