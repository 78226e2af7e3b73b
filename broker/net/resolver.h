/*
 * Looks a name up in a child, so that the loop does not wait and the broker reads no DNS. The
 * system's own resolver then applies: /etc/hosts, nsswitch.conf and a VPN's split DNS.
 */
#pragma once

#include "common/net/ip.h"

#define ADDRESSES_MAX 16

struct lookup {
	pid_t pid; /* 0 while there is none */
	int fd;    /* readable when the answer is there */
};

int lookup_start(struct lookup *lookup, const char *name, struct error *err);

/* Returns how many it found, or -1. The child has read the network's word, so they may be any. */
ssize_t lookup_read(const struct lookup *lookup, struct ip found[static ADDRESSES_MAX],
		    struct error *err);

/* Safe to repeat. */
void lookup_end(struct lookup *lookup);

/* The child. */
int resolver_main(struct error *err);
