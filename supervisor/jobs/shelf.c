#include "supervisor/jobs/shelf.h"

#include "supervisor/http/share.h"

#define SANDBOX_JOBS_MAX 256
#define SANDBOX_BYTES_MAX (32 * MIB)

/* A job weighs at least this much, so the two bounds on weight bound the count as well. */
#define WEIGHT_MIN (32 * KIB)
#define TENANT_WEIGHT_MAX (96 * MIB)
#define SERVER_WEIGHT_MAX (384 * MIB)

/* Weights are compared in such steps, or many sandboxes of one job would wear down one of two. */
#define WEIGHT_STEP MIB

/* The first to end comes first. */
static TAILQ_HEAD(, shelved) shelf = TAILQ_HEAD_INITIALIZER(shelf);
static uint64_t weight_of[ACCOUNTS_MAX], weight_in[SANDBOX_BUCKETS], weight_of_all;

/* `sign` is 1 or -1. */
static void tally(const struct shelved *item, int sign)
{
	uint64_t weight = (uint64_t)sign * MAX(item->size, WEIGHT_MIN);

	weight_in[item->bucket] += weight;
	weight_of[share_slot_of(item->job->tenant)] += weight;
	weight_of_all += weight;
}

void shelf_add(struct shelved *item, struct handle *job, uint64_t size)
{
	*item = (struct shelved){ job, size, share_bucket_of(job->sandbox_id) };
	TAILQ_INSERT_TAIL(&shelf, item, entry);
	tally(item, 1);
}

void shelf_remove(struct shelved *item)
{
	if (!item->job)
		return;
	tally(item, -1);
	TAILQ_REMOVE(&shelf, item, entry);
}

/* Sandboxes can share a bucket, so its weight says only when there is no need to count. */
static struct handle *surplus_of_sandbox(const struct shelved *newest)
{
	const struct shelved *each, *oldest = NULL;
	uint64_t count = 0, size = 0;

	if (weight_in[newest->bucket] <= MIN(SANDBOX_JOBS_MAX * WEIGHT_MIN, SANDBOX_BYTES_MAX))
		return NULL;
	TAILQ_FOREACH(each, &shelf, entry) {
		if (!streq(each->job->sandbox_id, newest->job->sandbox_id))
			continue;
		oldest = oldest ?: each;
		count++;
		size += each->size;
	}
	return count > SANDBOX_JOBS_MAX || (count > 1 && size > SANDBOX_BYTES_MAX) ? oldest->job
										   : NULL;
}

static bool gives_way_before(const struct shelved *a, const struct shelved *b)
{
	uint64_t ours = weight_of[share_slot_of(a->job->tenant)] / WEIGHT_STEP;
	uint64_t theirs = weight_of[share_slot_of(b->job->tenant)] / WEIGHT_STEP;

	if (ours != theirs)
		return ours > theirs;
	return weight_in[a->bucket] / WEIGHT_STEP > weight_in[b->bucket] / WEIGHT_STEP;
}

struct handle *shelf_surplus(const struct shelved *newest)
{
	uint64_t tenant = newest->job->tenant;
	bool is_tenant_over = weight_of[share_slot_of(tenant)] > TENANT_WEIGHT_MAX;
	struct handle *own = surplus_of_sandbox(newest);
	const struct shelved *each, *chosen = NULL;

	if (own || (!is_tenant_over && weight_of_all <= SERVER_WEIGHT_MAX))
		return own;
	TAILQ_FOREACH(each, &shelf, entry)
		if (each != newest && (each->job->tenant == tenant || !is_tenant_over) &&
		    (!chosen || gives_way_before(each, chosen)))
			chosen = each;
	return chosen ? chosen->job : NULL;
}
