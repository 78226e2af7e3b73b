#include "broker/tenant/credential.h"

#include <inttypes.h>
#include <sodium.h>

#define SEALED_PREFIX "cordon-token-"
#define ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING

struct sealed {
	uint8_t nonce[crypto_secretbox_NONCEBYTES];
	uint8_t box[crypto_secretbox_MACBYTES + sizeof(struct credential)];
};

_Static_assert(sizeof(SEALED_PREFIX) + sodium_base64_ENCODED_LEN(sizeof(struct sealed), ENCODING) <=
		       KEY_MAX,
	       "a token must fit where a key does");

static const uint8_t *secret(void)
{
	static uint8_t bytes[crypto_secretbox_KEYBYTES];
	static bool is_made;

	if (!is_made)
		crypto_secretbox_keygen(bytes);
	is_made = true;
	return bytes;
}

void credential_seal(const struct credential *credential, char text[static KEY_MAX + 1])
{
	struct sealed sealed;

	randombytes_buf(sealed.nonce, sizeof(sealed.nonce));
	crypto_secretbox_easy(sealed.box, (const uint8_t *)credential, sizeof(*credential),
			      sealed.nonce, secret());
	sodium_bin2base64(stpcpy(text, SEALED_PREFIX), KEY_MAX + 1 - strlen(SEALED_PREFIX),
			  (const uint8_t *)&sealed, sizeof(sealed), ENCODING);
}

static int unseal(const char *text, struct credential *credential, struct error *err)
{
	struct sealed sealed;
	size_t size;

	if (sodium_base642bin((uint8_t *)&sealed, sizeof(sealed), text, strlen(text), NULL, &size,
			      NULL, ENCODING) < 0 ||
	    size != sizeof(sealed) ||
	    crypto_secretbox_open_easy((uint8_t *)credential, sealed.box, sizeof(sealed.box),
				       sealed.nonce, secret()) < 0)
		return error_set(err, ERR_UNAUTHENTICATED,
				 "the token is not this server's, or is from before it restarted");
	if (*credential->sandbox && clock_ms(CLOCK_BOOTTIME) >= credential->expires_ms)
		return error_set(err, ERR_UNAUTHENTICATED, "the token has expired");
	return 0;
}

static void hash_key(const char *key, struct identity *identity)
{
	uint8_t hash[crypto_hash_sha256_BYTES];

	crypto_hash_sha256(hash, (const uint8_t *)key, strlen(key));
	sodium_bin2hex(identity->key_hash, sizeof(identity->key_hash), hash, sizeof(hash));
}

static int refuse_stranger(const struct caller *caller, struct error *err)
{
	const struct identity *identity = &caller->credential.identity;

	if (caller_has_token(caller))
		return error_set(err, ERR_UNAUTHENTICATED,
				 "whoever minted the token has been revoked");
	if (broker.policy->is_keyless && identity->is_local)
		return error_set(err, ERR_DENIED,
				 "a server with no key serves only the account that started it, "
				 "and not uid %" PRIu32
				 "; list that in a policy's `keyless: {uids: [...]}`, or give the "
				 "server a key",
				 identity->uid);
	if (broker.policy->is_keyless)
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

int caller_identify(const char *key, struct caller *caller, struct error *err)
{
	const char *sealed = after_prefix(key, SEALED_PREFIX);
	struct identity *identity = &caller->credential.identity;

	*caller = (struct caller){ .account = &host_account };
	if (sealed && unseal(sealed, &caller->credential, err) < 0)
		return -1;
	if (!sealed && *key)
		hash_key(key, identity);

	const struct tenant *tenant = decide_tenant(broker.policy, identity);

	if (!tenant)
		return refuse_stranger(caller, err);

	struct account *account = account_open(tenant, identity, err);

	if (!account)
		return -1;
	caller->account = account;
	return 0;
}

bool caller_is_still_known(const struct caller *caller)
{
	return decide_work_goes_on(broker.policy, caller->account->tenant,
				   &caller->credential.identity);
}
