/*
 * A spare is a sandbox that no tenant holds: one in a pool, which has run nothing, or one that has
 * been reset and is kept for the tenant whose jobs it ran. Spares count against the host's capacity
 * alone, and give way to any request that needs their room.
 */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* How long after its job a sandbox that is being reset is waited for. */
#define SPARE_AWAIT_MS 50

bool spare_is_worth_awaiting(const struct sandbox *sandbox, uint64_t now);

/* A ready one that is just what was granted, or NULL. */
struct sandbox *spare_find(const struct account *account, const struct sandbox_config *config,
			   bool is_one_shot);

/*
 * One that will serve the request in a moment, when it has been reset; or NULL. A caller who asks
 * again as soon as answered would otherwise often pay for a cold start.
 */
struct sandbox *spare_await(const struct account *account, const struct sandbox_request *request);

/* One that has been reset, or will be in a moment, and can stand in for it; or NULL. */
struct sandbox *spare_for_queued(const struct sandbox *queued);

/* Whether there may be one more. */
bool spare_leaves_uids(void);

/* Whether policy would have it reset after its job. */
bool spare_is_wanted_after(const struct sandbox *sandbox);

/* Whether it may be, now that its job has ended so. */
bool spare_may_keep(const struct sandbox *sandbox, enum job_status status);

/* Makes it a spare, under a new id. It must not be ready until it has been attested again. */
void spare_keep(struct sandbox *sandbox);

/* The one that will be missed least, or NULL. */
struct sandbox *spare_least_wanted(void);

/* One more than the tenant may have kept for it, or NULL. */
struct sandbox *spare_over_quota(const struct account *account);

/* Why a spare is ended. */
extern const struct error spare_unwanted;
