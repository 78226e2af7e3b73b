/* What all of the core's parts share. */
#pragma once

#include <sys/queue.h>

#include "broker/policy/policy.h"
#include "common/wire/link.h"

extern struct core {
	struct server server;
	struct policy *policy;
	bool is_draining; /* it takes no new work */
	bool is_stopping; /* and has ended the rest */
	bool has_failed;
	bool is_leaving; /* for a restart, with its sandboxes left running */
} core;

int core_refuse_as_stopping(struct error *err);

/* Someone to whom messages are owed. After one that ends a call, they are in no list. */
struct waiter {
	LIST_ENTRY(waiter) entry;
	bool is_listed;
	void (*answer)(struct waiter *waiter, struct msg msg);
};

LIST_HEAD(waiters, waiter);

/* Takes it out of any other list. With a NULL list, that is all. */
void waiters_add(struct waiters *waiters, struct waiter *waiter);
void waiters_answer(struct waiters *waiters, struct msg msg);

struct slice identity_to_bytes(const struct identity *identity);
struct identity identity_from_bytes(struct slice bytes);
