/* The sandbox's seccomp filters. */
#pragma once

#include "common/base/error.h"
#include "common/filters/programs.h"

/* Confines this process and all that it starts. `runner` is the pid that jobs may not touch. */
int syscalls_confine(pid_t runner, bool allow_ptrace, struct error *err);

/* Loads one more filter, unless this process was never confined. Sets errno. */
int syscalls_add(const struct sock_fprog *program);

/* Makes chown fail with EPERM unless it names this process's own ids. Sets errno. */
int syscalls_refuse_other_owners(void);

/* Loads a filter that sends some calls to a listener, and returns the listener. Sets errno. */
int syscalls_delegate(const struct sock_fprog *program);

/* From here on, this process can start threads and nothing else. Sets errno. */
int syscalls_forbid_forks(void);
