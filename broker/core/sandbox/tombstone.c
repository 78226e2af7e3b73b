#include "broker/core/sandbox/tombstone.h"

#include <stdio.h>

#define REMEMBERED_MAX 256

/* A ring for each account, so that none can push out another's. */
struct tombstones {
	size_t count;
	struct tombstone items[REMEMBERED_MAX];
};

void tombstone_add(struct account *account, const char *id, const char *name, const char *cause,
		   const struct record *again)
{
	struct tombstones **ring = &account->tombstones;

	if (!*ring && !(*ring = calloc(1, sizeof(**ring))))
		return;

	struct tombstone *tombstone = &(*ring)->items[(*ring)->count++ % REMEMBERED_MAX];

	snprintf(tombstone->id, sizeof(tombstone->id), "%s", id);
	snprintf(tombstone->name, sizeof(tombstone->name), "%s", name);
	snprintf(tombstone->cause, sizeof(tombstone->cause), "%s", cause);
	snprintf(tombstone->profile, sizeof(tombstone->profile), "%s", again ? again->profile : "");
	snprintf(tombstone->image, sizeof(tombstone->image), "%s", again ? again->image : "");
	tombstone->limits = again ? again->asked : (struct limits){ 0 };
	tombstone->had_egress = again && again->attributes.has_egress;
}

void tombstone_record(const struct sandbox *sandbox, const struct error *cause)
{
	const struct sandbox_config *config = &sandbox->config;
	const struct record again = { .profile = config->profile->name,
				      .image = config->image,
				      .asked = config->asked,
				      .attributes = sandbox->attributes };

	/* The one has no next call, and the other's files stay. */
	if (!sandbox->is_one_shot && !backend_is_attached(config->backend))
		tombstone_add(sandbox->account, sandbox->id, sandbox->name, cause->message,
			      LIST_EMPTY(&sandbox->remover) ? &again : NULL);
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
