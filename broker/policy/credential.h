/*
 * A token, which is good for one sandbox, or a peer token, which stands for a local user's
 * connection. Both are sealed under a secret that dies with the monitor, so they need no table that
 * anyone could fill.
 */
#pragma once

#include "common/wire/limits.h"

#define TOKEN_PREFIX "cordon-token-"
#define PROOF_SIZE (22 + 1) /* 16 bytes in base64 */

struct credential {
	struct identity identity;    /* of a token: whoever minted it */
	char proof[PROOF_SIZE];      /* see struct person */
	char sandbox[ID_LENGTH + 1]; /* empty but in a token */
	uint16_t port;               /* 0 but in a preview's token, which can only connect there */
	uint64_t expires_ms;         /* of a token, by CLOCK_BOOTTIME */
};

void credential_seal(const struct credential *credential, struct slice secret,
		     char text[static KEY_MAX + 1]);

/* Takes what follows the prefix. */
int credential_unseal(const char *text, struct slice secret, struct credential *credential,
		      struct error *err);
