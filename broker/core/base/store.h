/*
 * The core's channel to the store, which answers in order. Whatever must come after a write waits
 * for that answer, but only until the store has stalled.
 */
#pragma once

#include <sys/queue.h>

#include "common/wire/message.h"

struct store_outcome {
	const struct error *failure; /* NULL if each of the wait's own messages was written */
	bool is_unwritten;           /* the last one failed; after a stall, it may yet be written */
	bool was_named;
};

typedef void store_listener(void *owner, struct store_outcome outcome);

/* Zero is one that is not waiting. */
struct store_wait {
	TAILQ_ENTRY(store_wait) entry;
	uint64_t first, last;
	store_listener *then;
	void *owner;
};

extern struct store_status {
	uint64_t room; /* on the log's disk */
	bool is_log_failing, is_stalled;
} store_status;

/* `on_found` gets what the store starts with, up to and with its first STORED. */
int store_init(int (*on_found)(const struct msg *msg, struct error *err), struct error *err);

/* Refuses work that needs the store, while that is stalled. */
int store_check(struct error *err);

/* `wait` may be NULL. A wait's messages must be sent one after another. False if it is dropped. */
bool store_send(const struct msg *msg, struct store_wait *wait);

/* Calls back once all that has been sent is written, which may be at once. */
void store_await(struct store_wait *wait, store_listener *then, void *owner);
void store_cancel(struct store_wait *wait);
bool store_is_behind(void);
