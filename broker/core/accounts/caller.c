#include "broker/core/accounts/caller.h"

#include <inttypes.h>

static void hash_key(const char *key, struct identity *identity)
{
	uint8_t hash[crypto_hash_sha256_BYTES];

	crypto_hash_sha256(hash, (const uint8_t *)key, strlen(key));
	sodium_bin2hex(identity->key_hash, sizeof(identity->key_hash), hash, sizeof(hash));
}

static int refuse_unknown(const struct caller *caller, struct error *err)
{
	const struct identity *identity = &caller->credential.identity;

	if (caller_has_token(caller))
		return error_set(err, ERR_UNAUTHENTICATED,
				 "whoever minted the token has been revoked");
	if (core.policy->is_keyless && identity->is_local)
		return error_set(err, ERR_DENIED,
				 "a server with no key serves only the account that started it, "
				 "and not uid %" PRIu32
				 "; list that in a policy's `keyless: {uids: [...]}`, or give the "
				 "server a key",
				 identity->uid);
	if (core.policy->is_keyless)
		return error_set(
			err, ERR_DENIED,
			"the server has no key, and the kernel does not say whose "
			"connection this is; use a unix: address, or give the server a key");
	if (identity->is_local)
		return error_set(err, ERR_UNAUTHENTICATED,
				 "this server needs a key, since no tenant lists uid %" PRIu32
				 " or its groups",
				 identity->uid);
	return error_set(err, ERR_UNAUTHENTICATED, "%s",
			 *identity->key_hash
				 ? "the key is not valid"
				 : "this server needs a key: Authorization: Bearer KEY");
}

const struct tenant *caller_find_tenant(const char *key, struct caller *caller, struct error *err)
{
	const char *sealed = after_prefix(key, TOKEN_PREFIX);

	*caller = (struct caller){ .account = &host_account };
	if (sealed &&
	    credential_unseal(sealed, core.server.token_secret, &caller->credential, err) < 0)
		return NULL;
	if (!sealed && *key)
		hash_key(key, &caller->credential.identity);

	const struct tenant *tenant = decide_tenant(core.policy, &caller->credential.identity);

	if (!tenant)
		refuse_unknown(caller, err);
	return tenant;
}

int caller_identify(const char *key, struct caller *caller, struct error *err)
{
	const struct tenant *tenant = caller_find_tenant(key, caller, err);
	struct account *account =
		tenant ? account_find(tenant, caller->credential.identity.uid) : NULL;

	if (tenant && !account && tenant->is_per_user)
		return error_set(err, ERR_UNAVAILABLE,
				 "your user has yet to be looked up; ask again");
	if (!tenant || (!account && !(account = account_open(tenant->id, tenant->name, NULL, err))))
		return -1;
	account->used_ms = now_ms();
	caller->account = account;
	return 0;
}

bool caller_is_still_known(const struct caller *caller)
{
	return decide_work_goes_on(core.policy, caller->account->tenant,
				   &caller->credential.identity);
}
