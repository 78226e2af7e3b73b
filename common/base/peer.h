/* Which account is at the other end of a TCP or UDP socket, where both ends are on this host. */
#pragma once

#include <sys/socket.h>

#include "common/base/util.h"

/* For a process that will be unable to make a socket later. Only one thread may ask. */
int peer_init(void);

/* Both set errno: ENOENT if the peer is on another host, or has closed its socket already. */
int peer_of_connection(int fd, uint32_t *uid);
int peer_of_datagram(int fd, const struct sockaddr *sender, uint32_t *uid);

/* The account that started this program: under sudo, its caller. */
uint32_t peer_starter(void);
