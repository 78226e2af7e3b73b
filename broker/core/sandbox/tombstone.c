#include "broker/core/sandbox/tombstone.h"

#include <stdio.h>

#define REMEMBERED_MAX 256

/* A ring for each account, so that none can push out another's. */
struct tombstones {
	size_t count;
	struct tombstone items[REMEMBERED_MAX];
};

struct tombstone *tombstone_add(struct account *account)
{
	struct tombstones **ring = &account->tombstones;

	if (!*ring && !(*ring = calloc(1, sizeof(**ring))))
		return NULL;

	struct tombstone *tombstone = &(*ring)->items[(*ring)->count++ % REMEMBERED_MAX];

	*tombstone = (struct tombstone){ 0 };
	return tombstone;
}

void tombstone_record(const struct sandbox *sandbox, const struct error *cause)
{
	/* The one has no next call, and the other's files stay. */
	if (sandbox->is_one_shot || backend_is_attached(sandbox->config.backend))
		return;

	struct tombstone *tombstone = tombstone_add(sandbox->account);
	const struct sandbox_config *config = &sandbox->config;

	if (!tombstone)
		return;
	if (LIST_EMPTY(&sandbox->remover)) {
		snprintf(tombstone->profile, sizeof(tombstone->profile), "%s",
			 config->profile->name);
		memcpy(tombstone->image, config->image, sizeof(tombstone->image));
		tombstone->limits = config->asked;
	}
	memcpy(tombstone->id, sandbox->id, sizeof(tombstone->id));
	memcpy(tombstone->name, sandbox->name, sizeof(tombstone->name));
	snprintf(tombstone->cause, sizeof(tombstone->cause), "%s", cause->message);
}

const struct tombstone *tombstone_find(const struct account *account, const char *wanted)
{
	const struct tombstones *ring = account->tombstones;

	for (size_t age = 1; ring && age <= MIN(ring->count, REMEMBERED_MAX); age++) {
		const struct tombstone *tombstone =
			&ring->items[(ring->count - age) % REMEMBERED_MAX];

		if (streq(tombstone->id, wanted) || streq(tombstone->name, wanted))
			return tombstone;
	}
	return NULL;
}
