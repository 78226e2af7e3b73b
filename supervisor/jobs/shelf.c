#include "supervisor/jobs/shelf.h"

#include "supervisor/http/share.h"

#include <stdio.h>

#define SANDBOX_JOBS_MAX 256
#define SANDBOX_BYTES_MAX (32 * MIB)

/* A job weighs at least this much, so the two bounds on weight bound the count as well. */
#define WEIGHT_MIN (32 * KIB)
#define TENANT_WEIGHT_MAX (96 * MIB)
#define SERVER_WEIGHT_MAX (384 * MIB)

/* Weights are compared in such steps, or many sandboxes of one job would wear down one of two. */
#define WEIGHT_STEP MIB

struct shelf {
	LIST_ENTRY(shelf) entry;
	TAILQ_HEAD(, shelved) items; /* never empty; the first to end comes first */
	uint64_t tenant, count, size, weight;
	char sandbox_id[NAME_MAX_LENGTH + 1];
};

static LIST_HEAD(, shelf) shelves;
static uint64_t weight_of[ACCOUNTS_MAX], weight_of_all, last_serial;

/* `sign` is 1 or -1. */
static void tally(const struct shelved *item, int sign)
{
	struct shelf *shelf = item->shelf;
	uint64_t weight = (uint64_t)sign * MAX(item->size, WEIGHT_MIN);

	shelf->count += (uint64_t)sign;
	shelf->size += (uint64_t)sign * item->size;
	shelf->weight += weight;
	weight_of[share_slot_of(shelf->tenant)] += weight;
	weight_of_all += weight;
}

static struct shelf *find_or_make(uint64_t tenant, const char *sandbox_id)
{
	struct shelf *shelf;

	LIST_FOREACH(shelf, &shelves, entry)
		if (shelf->tenant == tenant && streq(shelf->sandbox_id, sandbox_id))
			return shelf;
	if (!(shelf = calloc(1, sizeof(*shelf))))
		return NULL;
	shelf->tenant = tenant;
	snprintf(shelf->sandbox_id, sizeof(shelf->sandbox_id), "%s", sandbox_id);
	TAILQ_INIT(&shelf->items);
	LIST_INSERT_HEAD(&shelves, shelf, entry);
	return shelf;
}

struct shelf *shelf_add(struct shelved *item, void *job, uint64_t tenant, const char *sandbox_id,
			uint64_t size)
{
	struct shelf *shelf = find_or_make(tenant, sandbox_id);

	if (!shelf)
		return NULL;
	*item = (struct shelved){
		.shelf = shelf, .job = job, .size = size, .serial = ++last_serial
	};
	TAILQ_INSERT_TAIL(&shelf->items, item, entry);
	tally(item, 1);
	return shelf;
}

void shelf_remove(struct shelved *item)
{
	struct shelf *shelf = item->shelf;

	if (!shelf)
		return;
	tally(item, -1);
	TAILQ_REMOVE(&shelf->items, item, entry);
	item->shelf = NULL;
	if (shelf->count)
		return;
	LIST_REMOVE(shelf, entry);
	free(shelf);
}

static bool gives_way_before(const struct shelf *a, const struct shelf *b)
{
	if (weight_of[share_slot_of(a->tenant)] / WEIGHT_STEP !=
	    weight_of[share_slot_of(b->tenant)] / WEIGHT_STEP)
		return weight_of[share_slot_of(a->tenant)] > weight_of[share_slot_of(b->tenant)];
	if (a->weight / WEIGHT_STEP != b->weight / WEIGHT_STEP)
		return a->weight > b->weight;
	return TAILQ_FIRST(&a->items)->serial < TAILQ_FIRST(&b->items)->serial;
}

void *shelf_surplus(const struct shelf *shelf)
{
	bool is_tenant_over = weight_of[share_slot_of(shelf->tenant)] > TENANT_WEIGHT_MAX;
	const struct shelf *each, *chosen = NULL;

	if (shelf->count > SANDBOX_JOBS_MAX ||
	    (shelf->count > 1 && shelf->size > SANDBOX_BYTES_MAX))
		return TAILQ_FIRST(&shelf->items)->job;
	if (!is_tenant_over && weight_of_all <= SERVER_WEIGHT_MAX)
		return NULL;
	LIST_FOREACH(each, &shelves, entry)
		if ((each != shelf || shelf->count > 1) &&
		    (each->tenant == shelf->tenant || !is_tenant_over) &&
		    (!chosen || gives_way_before(each, chosen)))
			chosen = each;
	return chosen ? TAILQ_FIRST(&chosen->items)->job : NULL;
}
