/* Makes a sandbox and writes its first files. If either fails, no sandbox is left. */
#pragma once

#include "supervisor/api/request.h"

/* It must be the first member of the exchange's state. */
struct provision {
	struct fields fields;
	exchange_action *on_ready;
	json_t *sandbox; /* as the API shows it, once made */
	void *next_file;
	unsigned waits;
	bool owns_sandbox; /* clear it to keep the sandbox */
	bool is_resumed;   /* it has files from before, so no failure of ours removes it */
};

/* When it is ready, the exchange's `sandbox` is the new one's id. A failure is answered. */
void provision_start(struct exchange *exchange, const struct fields *fields,
		     exchange_action *on_ready);

/* Removes the sandbox, if it still owns one. Safe to repeat, and on a zeroed one. */
void provision_done(struct exchange *exchange);

json_t *sandbox_to_json(const struct sandbox_info *info);
json_t *cpus_to_json(uint64_t millicpus);
json_t *number_if(bool is_known, uint64_t value);

/* Null for UNLIMITED. */
json_t *time_to_json(uint64_t unix_ms);
