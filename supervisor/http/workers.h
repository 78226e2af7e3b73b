/*
 * Threads for computing that would hold up the loop, such as parsing a large body. They make no
 * decision and do no I/O, and the loop alone keeps their queue.
 */
#pragma once

#include <sys/queue.h>

#include "common/base/error.h"

/* It must stay where it is until on_done. */
struct task {
	uint64_t tenant, size;
	struct exchange *exchange;
	void (*run)(struct exchange *exchange);     /* on a worker */
	void (*on_done)(struct exchange *exchange); /* in the loop */
	uint64_t spent_us;                          /* by `run` */
	TAILQ_ENTRY(task) entry;
};

int workers_init(struct error *err);

/* Returns once each thread has done with the system calls of its start. */
int workers_start(struct error *err);

void workers_submit(struct task *task);
