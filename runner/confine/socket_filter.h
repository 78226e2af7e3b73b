/*
 * A pod always has a network interface, and only privilege could take it away. So the runner makes
 * its jobs' sockets for them, each tied to the loopback; untying one takes CAP_NET_RAW.
 *
 * That holds for TCP over IPv4. A datagram or an IPv6 socket can name another interface all the
 * same, so those are safe only where the cluster itself cuts the pod off.
 */
#pragma once

#include <stdbool.h>

/* Returns whether it worked in a test child. Linux before 5.14 and gVisor cannot do it. */
bool socket_filter_start(bool allows_only_tcp);
