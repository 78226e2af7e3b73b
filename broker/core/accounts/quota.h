/* Whether an account may have more. Each refusal is ERR_OVER_QUOTA, and names the policy's key. */
#pragma once

#include "broker/core/accounts/account.h"

/* Counts the request, if it is allowed. */
int quota_take_request(struct account *account, struct error *err);

int quota_check_job(const struct account *account, struct error *err);
int quota_check_sandbox(const struct account *account, const struct sandbox_config *config,
			struct error *err);

int quota_check_audit(struct account *account, struct error *err);

/*
 * Whether there is room for more than `bytes`. What a sandbox or its token causes counts against
 * that sandbox's share too; for the rest, `sandbox` is "".
 */
int quota_check_audit_share(struct account *account, const char *sandbox, size_t bytes,
			    struct error *err);
void quota_charge_audit(struct account *account, const char *sandbox, size_t bytes);

/* For any counter and any account, the host's too. UNLIMITED where there is no limit. */
uint64_t quota_limit(const struct account *account, size_t counter);
uint64_t quota_use(struct account *account, size_t counter);
