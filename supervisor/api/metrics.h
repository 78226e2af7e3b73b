/* The broker's counters in Prometheus's text format. */
#pragma once

#include "common/wire/message.h"

/* One account's counters. */
struct tally {
	char tenant[TENANT_NAME_MAX + 1]; /* empty for the host */
	uint64_t values[COUNTER_COUNT], limits[COUNTER_COUNT];
};

/* The host's comes first. */
int metrics_format(const struct tally *tallies, size_t count, struct buffer *out);
