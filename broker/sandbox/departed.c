#include "broker/sandbox/departed.h"

#include <stdio.h>

#include "broker/front/requests.h"

#define REMEMBERED_MAX 256

/* A ring for each account, so that none can push out another's. */
struct departures {
	size_t count;
	struct departure items[REMEMBERED_MAX];
};

struct departure *departed_add(struct account *account)
{
	struct departures **ring = &account->departures;

	if (!*ring && !(*ring = calloc(1, sizeof(**ring))))
		return NULL;

	struct departure *departure = &(*ring)->items[(*ring)->count++ % REMEMBERED_MAX];

	*departure = (struct departure){ 0 };
	return departure;
}

void departed_record(const struct sandbox *sandbox, const struct error *cause)
{
	/* The one has no next call, and the other's files stay. */
	if (sandbox->is_one_shot || backend_is_attached(sandbox->plan.config.backend))
		return;

	struct departure *departure = departed_add(sandbox->account);
	const struct sandbox_config *config = &sandbox->plan.config;

	if (!departure)
		return;
	if (sandbox->remover == NO_CLIENT) {
		snprintf(departure->profile, sizeof(departure->profile), "%s",
			 config->profile->name);
		memcpy(departure->image, config->image, sizeof(departure->image));
		departure->limits = config->asked;
	}
	memcpy(departure->id, sandbox->plan.id, sizeof(departure->id));
	memcpy(departure->name, sandbox->name, sizeof(departure->name));
	snprintf(departure->cause, sizeof(departure->cause), "%s", cause->message);
}

const struct departure *departed_find(const struct account *account, const char *wanted)
{
	const struct departures *ring = account->departures;

	for (size_t age = 1; ring && age <= MIN(ring->count, REMEMBERED_MAX); age++) {
		const struct departure *departure =
			&ring->items[(ring->count - age) % REMEMBERED_MAX];

		if (streq(departure->id, wanted) || streq(departure->name, wanted))
			return departure;
	}
	return NULL;
}
