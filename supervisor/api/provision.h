/* Makes the sandbox of the exchange's `fields`, and writes its first files. */
#pragma once

#include "supervisor/api/request.h"

/* It must be the first member of the exchange's state. */
struct provision {
	exchange_action *on_ready;
	void *next_file;
	unsigned waits;
};

/*
 * When it is ready, the exchange's `sandbox` is its id, and `collected` shows it. A failure is
 * answered. The sandbox is removed with the exchange, unless `owns_sandbox` is cleared.
 */
void provision_start(struct exchange *exchange, exchange_action *on_ready);
