/* Who is calling. The supervisor passes on a key, a token, or a local user's peer token. */
#pragma once

#include "broker/core/accounts/account.h"
#include "broker/policy/credential.h"

struct caller {
	struct credential credential;
	struct account *account; /* the host's, for someone unknown */
};

static inline bool caller_has_token(const struct caller *caller)
{
	return *caller->credential.sandbox;
}

static inline bool caller_is_admin(const struct caller *caller)
{
	return caller->account->tenant->is_admin && !caller_has_token(caller);
}

/* Leaves the account the host's. */
const struct tenant *caller_find_tenant(const char *key, struct caller *caller, struct error *err);

/* Asks the present policy each time, so that what it no longer lists stops at once. */
int caller_identify(const char *key, struct caller *caller, struct error *err);

/* After a reload. */
bool caller_is_still_known(const struct caller *caller);
