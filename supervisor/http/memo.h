/* Short texts that an adapter remembers between requests. The longest unused make way. */
#pragma once

#include <sys/queue.h>

#include "common/base/util.h"

struct memo {
	TAILQ_ENTRY(memo) entry;
	uint64_t tenant;
	const char *value;
	char key[];
};

/* The latest is first. */
TAILQ_HEAD(memos, memo);

/* NULL if there is none. */
const char *memo_get(struct memos *memos, uint64_t tenant, const char *key);

int memo_put(struct memos *memos, uint64_t tenant, const char *key, const char *value);
void memo_remove(struct memos *memos, struct memo *memo);
