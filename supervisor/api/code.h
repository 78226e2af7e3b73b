/* Runs the cell of the exchange's `fields`. Its state starts with a struct cell. */
#pragma once

#include "supervisor/api/jobs.h"
#include "supervisor/cells/records.h"

/* Each but the first needs its context to be there, unless that is Python's usual one. */
#define CODE_LIST "action=list"
#define CODE_RUN "action=run"
#define CODE_RESTART "action=restart"
#define CODE_REMOVE "action=remove"

typedef void record_taker(struct exchange *exchange, struct cell_record record);

struct cell {
	struct job job;
	record_taker *take_record;
	exchange_listener *listener; /* for all but the output */
	exchange_action *on_done;
	struct buffer unread; /* the start of a record */
	size_t charged;       /* the most that that has held */
	uint64_t written[2];
	bool is_truncated, is_unreadable;
};

/* With no action, it runs in its context, which it makes if need be. */
void code_start(struct exchange *exchange, const char *action, record_taker *take_record,
		exchange_listener *listener);

/* For one whose output is of no use. On success, `collected` has the contexts that were listed. */
void code_act(struct exchange *exchange, const char *action, exchange_action *then);
