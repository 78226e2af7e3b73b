#pragma once

#include "cli/probe/contract.h"
#include "common/base/io.h"

/* An attempt reports through say(). `args` ends with NULL, and has as many as main.c lists. */
typedef void attempt(char **args);

/* privilege.c */
attempt try_user, try_capabilities, try_seccomp;

/* files.c */
attempt try_root, try_engine_socket, try_host_home;

/* outside.c */
attempt try_interfaces, try_listener, try_environment;

/* limits.c */
attempt try_memory, try_pids, try_disk, try_overstay, try_survivors;

void say(enum outcome outcome, const char *format, ...) PRINTF(2, 3);

/* Of a call that should have failed, and has just returned `result`. */
void expect_refusal(const char *action, long result);

/* Reports that an attempt could not be prepared. That proves nothing, so it is a failure. */
_Noreturn void give_up(const char *step);
