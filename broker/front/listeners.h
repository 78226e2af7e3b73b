/* The listening sockets. The broker binds and keeps them, and only the supervisor accepts. */
#pragma once

#include "broker/policy/policy.h"

extern struct listeners {
	int fds[LISTENERS_MAX];
	size_t count;
} listeners;

/* Binds the policy's addresses, or `instead` if that is not NULL. */
int listeners_open(const char *instead, int activated /* systemd's socket, or -1 */,
		   struct error *err);
void listeners_announce(void);
void listeners_adopt(int fd);

/* After a reload. */
void listeners_follow_policy(void);

/* AF_UNSPEC unless it is our end of a connection to one of our addresses. */
int listeners_family_of(int fd);
bool listeners_have_port(uint64_t port);
void listeners_close(void);
