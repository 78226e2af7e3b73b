#include "supervisor/http/memo.h"

#include <stdlib.h>
#include <string.h>

#define MEMOS_MAX 4096

static struct memo *find(struct memos *memos, uint64_t tenant, const char *key)
{
	struct memo *memo;

	TAILQ_FOREACH(memo, memos, entry)
		if (memo->tenant == tenant && streq(memo->key, key))
			break;
	return memo;
}

const char *memo_get(struct memos *memos, uint64_t tenant, const char *key)
{
	struct memo *memo = find(memos, tenant, key);

	if (!memo)
		return NULL;
	TAILQ_REMOVE(memos, memo, entry);
	TAILQ_INSERT_HEAD(memos, memo, entry);
	return memo->value;
}

void memo_remove(struct memos *memos, struct memo *memo)
{
	TAILQ_REMOVE(memos, memo, entry);
	free(memo);
}

/* A tenant that has as many as are still free pushes out only its own. */
static struct memo *find_surplus(struct memos *memos, uint64_t tenant)
{
	struct memo *memo, *oldest_own = NULL;
	size_t all = 0, own = 0;

	TAILQ_FOREACH(memo, memos, entry) {
		all++;
		own += memo->tenant == tenant;
		oldest_own = memo->tenant == tenant ? memo : oldest_own;
	}
	return own + all < MEMOS_MAX ? NULL : oldest_own ?: TAILQ_LAST(memos, memos);
}

int memo_put(struct memos *memos, uint64_t tenant, const char *key, const char *value)
{
	struct memo *memo = malloc(sizeof(*memo) + strlen(key) + strlen(value) + 2);
	struct memo *replaced = find(memos, tenant, key) ?: find_surplus(memos, tenant);

	if (!memo)
		return -1;

	char *after_key = mempcpy(memo->key, key, strlen(key) + 1);

	memo->tenant = tenant;
	memo->value = memcpy(after_key, value, strlen(value) + 1);
	if (replaced)
		memo_remove(memos, replaced);
	TAILQ_INSERT_HEAD(memos, memo, entry);
	return 0;
}
