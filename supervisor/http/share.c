#include "supervisor/http/share.h"

#include <inttypes.h>

#define TENANT_BUDGET (256 * MIB)
#define SERVER_BUDGET GIB

/* So much is anyone's, however full the server is. */
#define ALWAYS_ALLOWED (64 * KIB)

/* A tenant gets one part in so many of the time, and may save up for a burst of this long. */
#define TIME_PARTS 8
#define BURST_US UINT64_C(100000)

/* Time is rationed only for this long after another tenant's request. */
#define COMPANY_MS (5 * SECOND_MS)

/* Roughly what reading output from the core and writing it to a client cost. */
#define COPIED_BYTES_PER_US 1000

static struct {
	uint64_t tenant, until_ms;
} latest, latest_other;

static uint64_t held_by[ACCOUNTS_MAX], held_by_all, paid_up_at_us[ACCOUNTS_MAX];
static uint64_t held_for[SANDBOX_BUCKETS];

size_t share_bucket_of(const char *sandbox_id)
{
	return strtoull(sandbox_id, NULL, 16) % SANDBOX_BUCKETS;
}

int share_check_memory(uint64_t tenant, const char *sandbox_id, uint64_t size, struct error *err)
{
	uint64_t own = held_by[share_slot_of(tenant)] + size;
	uint64_t sandboxes = *sandbox_id ? held_for[share_bucket_of(sandbox_id)] + size : 0;

	if (own > TENANT_BUDGET)
		return error_set(err, ERR_OVER_QUOTA,
				 "your requests hold the limit of %" PRIu64 " MiB in the server; "
				 "let some finish",
				 TENANT_BUDGET / MIB);
	/* A tenant may hold at most as much as is still free. */
	if (own > ALWAYS_ALLOWED && own + held_by_all + size > SERVER_BUDGET)
		return error_set(
			err, ERR_OVER_QUOTA,
			"your requests hold your share of a busy server's memory; let some finish");
	if (sandboxes > ALWAYS_ALLOWED && sandboxes + own > TENANT_BUDGET)
		return error_set(
			err, ERR_OVER_QUOTA,
			"this sandbox's requests and output hold its share of its tenant's "
			"memory in the server; let some finish");
	return 0;
}

void share_set_memory(uint64_t tenant, const char *sandbox_id, uint64_t *charged, uint64_t size)
{
	if (*sandbox_id)
		held_for[share_bucket_of(sandbox_id)] += size - *charged;
	held_by[share_slot_of(tenant)] += size - *charged;
	held_by_all += size - *charged;
	*charged = size;
}

static uint64_t clock_us(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t share_thread_us(void)
{
	return clock_us(CLOCK_THREAD_CPUTIME_ID);
}

void share_note_request(uint64_t tenant)
{
	if (tenant != latest.tenant)
		latest_other = latest;
	latest.tenant = tenant;
	latest.until_ms = now_ms() + COMPANY_MS;
}

static bool has_company(uint64_t tenant)
{
	return now_ms() < (tenant == latest.tenant ? latest_other.until_ms : latest.until_ms);
}

void share_spend(uint64_t tenant, uint64_t spent_us)
{
	uint64_t now = clock_us(CLOCK_MONOTONIC), saved_us = MIN(now, TIME_PARTS * BURST_US);
	uint64_t *paid_up = &paid_up_at_us[share_slot_of(tenant)];

	if (has_company(tenant))
		*paid_up = MAX(*paid_up, now - saved_us) + TIME_PARTS * spent_us;
}

/* In CPU time, so that no tenant pays for a busy machine. That clock costs a system call. */
uint64_t share_start_work(uint64_t tenant)
{
	return has_company(tenant) ? share_thread_us() : 0;
}

void share_end_work(uint64_t tenant, uint64_t start)
{
	if (start)
		share_spend(tenant, share_thread_us() - start);
}

uint64_t share_delay_ms(uint64_t tenant)
{
	uint64_t now = clock_us(CLOCK_MONOTONIC), paid_up = paid_up_at_us[share_slot_of(tenant)];

	return paid_up <= now ? 0 : (paid_up - now) / 1000 + 1;
}

/* Output is charged ahead, so that a tenant's many streams are let go one by one. */
uint64_t share_return_credit(uint64_t tenant, struct call *call)
{
	uint64_t delay_ms = share_delay_ms(tenant);

	if (!delay_ms)
		share_spend(tenant, call_return_credit(call) / COPIED_BYTES_PER_US);
	return delay_ms;
}
