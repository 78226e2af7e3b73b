/*
 * Decides which ended jobs are kept. Each sandbox has a shelf with bounds of its own. When a tenant
 * or the server keeps too much in all, whoever keeps the most gives way.
 */
#pragma once

#include <sys/queue.h>

#include "common/wire/message.h"

/* Zero is one that is on no shelf. */
struct shelved {
	TAILQ_ENTRY(shelved) entry;
	struct shelf *shelf;
	void *job;
	uint64_t size, serial;
};

/* NULL if memory ran out. */
struct shelf *shelf_add(struct shelved *item, void *job, uint64_t tenant, const char *sandbox_id,
			uint64_t size);
void shelf_remove(struct shelved *item);

/* A job that must go to make room for this shelf's newest, which itself never has to; or NULL. */
void *shelf_surplus(const struct shelf *shelf);
