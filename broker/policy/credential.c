#include "broker/policy/credential.h"

#include <sodium.h>

#define ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING

struct sealed {
	uint8_t nonce[crypto_secretbox_NONCEBYTES];
	uint8_t box[crypto_secretbox_MACBYTES + sizeof(struct credential)];
};

_Static_assert(sizeof(TOKEN_PREFIX) + sodium_base64_ENCODED_LEN(sizeof(struct sealed), ENCODING) <=
		       KEY_MAX,
	       "a token must fit where a key does");

void credential_seal(const struct credential *credential, struct slice secret,
		     char text[static KEY_MAX + 1])
{
	struct sealed sealed;

	randombytes_buf(sealed.nonce, sizeof(sealed.nonce));
	crypto_secretbox_easy(sealed.box, (const uint8_t *)credential, sizeof(*credential),
			      sealed.nonce, secret.bytes);
	sodium_bin2base64(stpcpy(text, TOKEN_PREFIX), KEY_MAX + 1 - strlen(TOKEN_PREFIX),
			  (const uint8_t *)&sealed, sizeof(sealed), ENCODING);
}

int credential_unseal(const char *text, struct slice secret, struct credential *credential,
		      struct error *err)
{
	struct sealed sealed;
	size_t size;

	if (sodium_base642bin((uint8_t *)&sealed, sizeof(sealed), text, strlen(text), NULL, &size,
			      NULL, ENCODING) < 0 ||
	    size != sizeof(sealed) ||
	    crypto_secretbox_open_easy((uint8_t *)credential, sealed.box, sizeof(sealed.box),
				       sealed.nonce, secret.bytes) < 0)
		return error_set(
			err, ERR_UNAUTHENTICATED,
			"the token is not this server's, or is from before it was last stopped");
	if (*credential->sandbox && clock_ms(CLOCK_BOOTTIME) >= credential->expires_ms)
		return error_set(err, ERR_UNAUTHENTICATED, "the token has expired");
	return 0;
}
