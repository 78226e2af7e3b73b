/* Binds the listening sockets, and words what the server is to say of them once it serves. */
#pragma once

#include "broker/policy/check.h"

struct listeners {
	struct msg items[LISTENERS_MAX];
	size_t count;
	struct strings announcement;
	struct arena arena;
};

/* Binds the policy's addresses, or `instead` if that is not NULL. */
int listeners_open(struct listeners *listeners, const struct policy *policy, const char *instead,
		   int activated /* systemd's socket, or -1 */, struct error *err);
void listeners_add(struct listeners *listeners, int fd, bool has_our_file);
