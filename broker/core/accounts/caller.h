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

/* Root or the server's own account, either of which could send it a signal. */
static inline bool caller_owns_server(const struct caller *caller)
{
	const struct identity *identity = &caller->credential.identity;

	return identity->is_local && !caller_has_token(caller) &&
	       (identity->uid == 0 || identity->uid == core.policy->saved.server_uid);
}

/* Leaves the account the host's. */
const struct tenant *caller_find_tenant(const char *key, struct caller *caller, struct error *err);

/* Asks the present policy each time, so that what it no longer lists stops at once. */
int caller_identify(const char *key, struct caller *caller, struct error *err);

/* After a reload. */
bool caller_is_still_known(const struct caller *caller);
