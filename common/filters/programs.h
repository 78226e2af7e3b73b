/* The seccomp filters, which main.c writes during the build. */
#pragma once

#include <linux/filter.h>

/* Stands in the guard for the runner's pid, which the guard only ever tests for equality. */
#define RUNNER_PID_MARK 0x7ead1e55

extern const struct sock_fprog guard_program, allowlist_program, debug_allowlist_program,
	marker_program, gvisor_marker_program, no_sync_program, delegate_sync_program,
	delegate_modes_program, refuse_modes_program, socket_program, childless_program,
	qemu_program, copier_program;

/* For a sandbox that has egress. */
extern const struct sock_fprog delegate_sync_and_connect_program,
	delegate_modes_and_connect_program, socket_and_connect_program;

extern const struct sock_fprog supervisor_program, core_program, store_program, proxy_program;
