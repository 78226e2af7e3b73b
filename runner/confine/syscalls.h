/* The sandbox's seccomp filters. */
#pragma once

#include "common/base/error.h"

/* Confines this process and all that it starts. `runner` is the pid that jobs may not touch. */
int syscalls_confine(pid_t runner, bool allow_ptrace, struct error *err);

/*
 * In a job's first process: from here on, nothing can change RLIMIT_LOCKS, if we are confined. Sets
 * errno.
 */
int syscalls_freeze_marker(bool is_in_gvisor);

/* From here on, whoever has the returned listener makes our Internet sockets. Sets errno. */
int syscalls_delegate_sockets(void);

/* Likewise for sync. */
int syscalls_delegate_sync(void);

/* For sync, and each chmod that has S_ISUID or S_ISGID. No file can then be created with either. */
int syscalls_delegate_modes(void);

/* For where there can be no listener: every call that gives a file one of those bits fails. */
int syscalls_refuse_modes(void);

/* From here on, sync does nothing. Sets errno. */
int syscalls_skip_sync(void);

/* From here on, this process can start threads and nothing else. Sets errno. */
int syscalls_forbid_forks(void);
