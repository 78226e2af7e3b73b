/*
 * Calls that the runner makes for its jobs, since a filter cannot tell what they would touch.
 *
 * sync would flush every disk of the host's, so the runner flushes those that jobs can write.
 *
 * A setuid or setgid file in a writable mount would be one on the host too, whatever the mount's
 * flags. But each chmod of a setgid directory repeats that bit. So the runner finds the file, and
 * drops the bits unless it is a directory.
 */
#pragma once

#include <linux/seccomp.h>

#include "common/wire/message.h"

/* After syscalls_confine(), and after the socket filter, if any. `setup` must last. */
int delegate_start(const struct setup *setup, struct error *err);

/* For a call that has come to another listener. */
void delegate_answer(int listener, const struct seccomp_notif *call);
