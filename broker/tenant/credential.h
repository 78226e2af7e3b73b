/*
 * Who is calling. The supervisor passes on one of three things: a key; a token, which is good for
 * one sandbox; or a pass, which stands for a local user's connection. The last two are sealed under
 * a secret that dies with the broker, so they need no table that anyone could fill.
 */
#pragma once

#include "broker/broker.h"
#include "broker/tenant/account.h"

struct credential {
	struct identity identity;    /* of a token: whoever minted it */
	char sandbox[ID_LENGTH + 1]; /* empty but in a token */
	uint64_t expires_ms;         /* likewise; by CLOCK_BOOTTIME */
};

struct caller {
	struct credential credential;
	struct account *account; /* the host's, for a stranger */
};

static inline bool caller_has_token(const struct caller *caller)
{
	return *caller->credential.sandbox;
}

static inline bool caller_is_admin(const struct caller *caller)
{
	return caller->account->tenant->is_admin && !caller_has_token(caller);
}

void credential_seal(const struct credential *credential, char text[static KEY_MAX + 1]);

/* Asks the present policy each time, so that what it no longer lists stops at once. */
int caller_identify(const char *key, struct caller *caller, struct error *err);

/* After a reload. */
bool caller_is_still_known(const struct caller *caller);
