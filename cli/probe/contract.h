/* What `cordon verify` and cordon-probe agree on. */
#pragma once

#include "common/base/util.h"

/* Each line that the probe prints is one of these words, a space, and what happened. */
enum outcome {
	NOTED, /* context, which decides nothing */
	HELD,
	UNTRIED,
	BROKEN,
	OUTCOME_COUNT
};

static const char *const outcome_words[OUTCOME_COUNT] = { "note", "pass", "skip", "fail" };

/* The probe goes past no limit that is larger, since the limit may turn out not to be there. */
#define PROBE_MEMORY_MAX GIB
#define PROBE_PIDS_MAX UINT64_C(32)
#define PROBE_DISK_MAX (4 * MIB)

/* The job that overstays is given the first, and gives up by itself after the second. */
#define PROBE_TIMEOUT_MS SECOND_MS
#define PROBE_OVERSTAY_MS (5 * SECOND_MS)
