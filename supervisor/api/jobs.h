/* A job's output and result, collected or streamed. The exchange's state starts with a struct job.
 */
#pragma once

#include "supervisor/api/provision.h"

struct job {
	struct provision provision; /* used by /v1/run */
	bool lost_output;           /* to the tenant's budget */
	json_t *more;               /* members for the result, or NULL */
};

/* Whether the tenant's budget has room to hold so much more. After one no, it always says no. */
bool jobs_may_hold(struct exchange *exchange, uint64_t size);

/* Adds to stdout, or with an index of 1 to stderr. */
void jobs_add_output(struct exchange *exchange, size_t index, struct slice bytes);

exchange_listener jobs_on_message;
