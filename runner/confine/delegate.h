/*
 * Calls that the runner makes for its jobs, since a filter cannot tell what they would touch.
 *
 * sync would flush every disk of the host's, so the runner flushes those that jobs can write.
 *
 * sched_getaffinity would show all of the host's CPUs; see cpus.h.
 *
 * connect, to the address of a name that was looked up, needs another port; see net/names.h.
 *
 * A setuid or setgid file in a writable mount would be one on the host too, whatever the mount's
 * flags. But each chmod of a setgid directory repeats that bit. So the runner finds the file, and
 * drops the bits unless it is a directory.
 */
#pragma once

#include "common/wire/message.h"

/*
 * A pod always has a network interface, and only privilege could take it away. So the runner makes
 * its jobs' sockets for them, each tied to the loopback; untying one takes CAP_NET_RAW.
 *
 * That holds for TCP over IPv4. A datagram or an IPv6 socket can name another interface all the
 * same, so those are safe only where the cluster itself cuts the pod off.
 *
 * Returns whether it worked in a test child. Linux before 5.14 and gVisor cannot do it.
 */
bool socket_filter_start(bool allows_only_tcp);

/* After syscalls_confine(), and after the socket filter, if any. Sets errno. */
int delegate_start(void);

/* In a new child, before a job can reach into it. Does nothing unless started. Sets errno. */
int delegate_enter(void);

void delegate_watch(void);

/* For a reset, which must find no socket open. */
void delegate_pause(void);
int delegate_resume(struct error *err);
