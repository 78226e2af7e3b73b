/* How much of the supervisor's memory and of its time each tenant and sandbox may take. */
#pragma once

#include "supervisor/client/call.h"

/* Sandboxes are counted by the last digits of their ids, which are random. */
#define SANDBOX_BUCKETS 65536

size_t share_bucket_of(const char *sandbox_id);

/* `sandbox_id` is empty for what a tenant holds by its own key. */
int share_check_memory(uint64_t tenant, const char *sandbox_id, uint64_t size, struct error *err);
/* Changes one holder's `charged` to `size`. */
void share_set_memory(uint64_t tenant, const char *sandbox_id, uint64_t *charged, uint64_t size);

void share_note_request(uint64_t tenant);

/* Around work for one tenant, during which everyone else waits. */
uint64_t share_start_work(uint64_t tenant);
void share_end_work(uint64_t tenant, uint64_t start);

/* For work on another thread, which measures it by its own CPU time. */
uint64_t share_thread_us(void);
void share_spend(uint64_t tenant, uint64_t spent_us);

/* How long the tenant's next body or output must wait, so that the others have their turn. */
uint64_t share_delay_ms(uint64_t tenant);

/* Lets more of the call's output come, and gives 0; or else gives that delay. */
uint64_t share_return_credit(uint64_t tenant, struct call *call);

/* For tables. The core spreads its ids, so that two tenants seldom share a row and its budget. */
static inline size_t share_slot_of(uint64_t tenant)
{
	return tenant % ACCOUNTS_MAX;
}
