/* Who a per_user tenant's callers are. The monitor looks them up, which can take long. */
#pragma once

#include "broker/core/accounts/account.h"
#include "broker/policy/credential.h"

/*
 * Returns false if the caller's account is fresh enough. Otherwise the waiter gets DONE when it is
 * worth going on, or an ERROR.
 */
bool users_await(const struct tenant *tenant, const struct credential *credential,
		 struct waiter *waiter);
