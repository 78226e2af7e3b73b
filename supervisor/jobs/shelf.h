/*
 * Decides which ended jobs are kept. Each sandbox has bounds of its own. When a tenant or the
 * server keeps too much in all, whoever keeps the most gives way.
 */
#pragma once

#include "supervisor/jobs/handle.h"

/* Zero is one that is not on the shelf. */
struct shelved {
	struct handle *job;
	uint64_t size, bucket;
	TAILQ_ENTRY(shelved) entry;
};

void shelf_add(struct shelved *item, struct handle *job, uint64_t size);
void shelf_remove(struct shelved *item);

/* A job that must go to make room for the newest, which itself never has to; or NULL. */
struct handle *shelf_surplus(const struct shelved *newest);
