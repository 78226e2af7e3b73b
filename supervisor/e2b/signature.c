#include "supervisor/e2b/signature.h"

#include <sodium.h>

#include "supervisor/api/request.h"
#include "supervisor/http/memo.h"
#include "supervisor/http/reply.h"

/* From each token to its sandbox. The core still judges one that is found here. */
static struct memos tokens = TAILQ_HEAD_INITIALIZER(tokens);

void signature_note_token(const struct exchange *exchange, const char *token)
{
	if (!memo_get(&tokens, exchange->connection->tenant, token))
		memo_put(&tokens, exchange->connection->tenant, token, exchange->sandbox);
}

void signature_forget_tokens(const struct exchange *exchange)
{
	for (struct memo *memo = TAILQ_FIRST(&tokens), *next; memo; memo = next) {
		next = TAILQ_NEXT(memo, entry);
		if (memo->tenant == exchange->connection->tenant &&
		    streq(memo->value, exchange->sandbox))
			memo_remove(&tokens, memo);
	}
}

static void hash(crypto_hash_sha256_state *state, const char *text, const char *after)
{
	crypto_hash_sha256_update(state, (const uint8_t *)text, strlen(text));
	crypto_hash_sha256_update(state, (const uint8_t *)after, strlen(after));
}

static const struct memo *find_signer(const struct exchange *exchange, const char *expiry)
{
	const char *text =
		after_prefix(request_parameter(exchange, "signature") ?: "", "v1_") ?: "";
	uint8_t given[crypto_hash_sha256_BYTES], expected[sizeof(given)];
	crypto_hash_sha256_state start;
	const struct memo *memo;
	size_t size;

	if (sodium_base642bin(given, sizeof(given), text, strlen(text), NULL, &size, NULL,
			      sodium_base64_VARIANT_ORIGINAL_NO_PADDING) < 0 ||
	    size != sizeof(given))
		return NULL;
	crypto_hash_sha256_init(&start);
	hash(&start, request_parameter(exchange, "path") ?: "",
	     streq(exchange->method, "GET") ? ":read:" : ":write:");
	hash(&start, request_parameter(exchange, "username") ?: "", ":");
	TAILQ_FOREACH(memo, &tokens, entry) {
		crypto_hash_sha256_state state = start;

		hash(&state, memo->key, expiry ? ":" : "");
		hash(&state, expiry ?: "", "");
		crypto_hash_sha256_final(&state, expected);
		if (sodium_memcmp(given, expected, sizeof(given)) == 0)
			break;
	}
	return memo;
}

const char *signature_check(struct exchange *exchange)
{
	const char *expiry = request_parameter(exchange, "signature_expiration");
	/* With a colon in the user, one signature would fit another path or operation. */
	bool is_plain = !strchr(request_parameter(exchange, "username") ?: "", ':') &&
			(!expiry || (text_is_made_of(expiry, CHARS_DIGIT) && strlen(expiry) < 19));
	const struct memo *signer = is_plain ? find_signer(exchange, expiry) : NULL;

	if (!signer)
		reply_failure(exchange, ERR_UNAUTHENTICATED, "invalid signature");
	else if (expiry && strtoull(expiry, NULL, 10) < clock_ms(CLOCK_REALTIME) / SECOND_MS)
		reply_failure(exchange, ERR_UNAUTHENTICATED, "signature is already expired");
	if (!signer || exchange->status)
		return NULL;
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", signer->value);
	return signer->key;
}
