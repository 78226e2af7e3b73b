/* The sandbox's seccomp filters. */
#pragma once

#include "common/base/error.h"

/* Confines this process and all that it starts. `runner` is the pid that jobs may not touch. */
int syscalls_confine(pid_t runner, bool allow_ptrace, struct error *err);

/* In a job's first process: from here on, nothing can change RLIMIT_LOCKS, if we are confined. Sets
 * errno. */
int syscalls_freeze_marker(void);
