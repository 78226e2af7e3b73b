#include "cli/key.h"

#include <sodium.h>
#include <string.h>

/* With 256 random bits there is nothing to guess, so a fast, unsalted hash is enough. */
struct key_text key_generate(void)
{
	struct key_text key = { "cordon_" };
	size_t used = strlen(key.text);
	unsigned char secret[32];

	randombytes_buf(secret, sizeof(secret));
	sodium_bin2hex(key.text + used, sizeof(key.text) - used, secret, sizeof(secret));
	return key;
}

struct key_text key_hash(const char *key)
{
	struct key_text hash = { "sha256:" };
	size_t used = strlen(hash.text);
	unsigned char digest[crypto_hash_sha256_BYTES];

	crypto_hash_sha256(digest, (const unsigned char *)key, strlen(key));
	sodium_bin2hex(hash.text + used, sizeof(hash.text) - used, digest, sizeof(digest));
	return hash;
}
