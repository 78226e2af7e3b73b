/* How each tenant's latest sandboxes ended, so that a tool's caller can be told of lost files. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

struct tombstone {
	char id[ID_LENGTH + 1], name[NAME_MAX_LENGTH + 1], cause[128];
	/* What to make again, so that waiting gains nobody more tools. Empty after a removal. */
	char profile[NAME_MAX_LENGTH + 1], image[IMAGE_NAME_MAX];
	struct limits limits;
	bool had_egress; /* of its own */
};

void tombstone_record(const struct sandbox *sandbox, const struct error *cause);

/* `again` is what to make again, or NULL. */
void tombstone_add(struct account *account, const char *id, const char *name, const char *cause,
		   const struct record *again);

/* By id or name. NULL if none is remembered. */
const struct tombstone *tombstone_find(const struct account *account, const char *wanted);
