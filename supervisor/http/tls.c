#include "supervisor/http/tls.h"

#include <gnutls/x509.h>

#include "common/base/log.h"
#include "common/wire/message.h"

#define CHAIN_MAX 16

/* A handshake may still be using an older one, so none is freed. Only a renewal adds one. */
static struct arena pairs;
static struct pair {
	const char *certificate;
	gnutls_pcert_st chain[CHAIN_MAX];
	unsigned length;
	gnutls_privkey_t key;
} * current;

static gnutls_datum_t datum_of(const char *text)
{
	return (gnutls_datum_t){ unconst(text), (unsigned)strlen(text) };
}

/* This is the one call that also checks that the key is the certificate's. */
static int check_match(const gnutls_datum_t *certificate, const gnutls_datum_t *key)
{
	gnutls_certificate_credentials_t trial;
	int code = gnutls_certificate_allocate_credentials(&trial);

	if (code < 0)
		return code;
	code = gnutls_certificate_set_x509_key_mem(trial, certificate, key, GNUTLS_X509_FMT_PEM);
	gnutls_certificate_free_credentials(trial);
	return code;
}

int tls_install(const char *certificate, const char *key, struct error *err)
{
	const gnutls_datum_t chain_text = datum_of(certificate), key_text = datum_of(key);
	int code = check_match(&chain_text, &key_text);

	if (code < 0)
		return error_set(err, ERR_INVALID, "%s", gnutls_strerror(code));
	if (current && streq(current->certificate, certificate))
		return 0;

	struct pair *pair = arena_alloc(&pairs, 1, sizeof(*pair));

	if (!pair || !(pair->certificate = arena_text(&pairs, certificate, chain_text.size)))
		return error_no_memory(err);
	pair->length = CHAIN_MAX;
	if ((code = gnutls_privkey_init(&pair->key)) < 0 ||
	    (code = gnutls_privkey_import_x509_raw(pair->key, &key_text, GNUTLS_X509_FMT_PEM, NULL,
						   0)) < 0 ||
	    (code = gnutls_pcert_list_import_x509_raw(
		     pair->chain, &pair->length, &chain_text, GNUTLS_X509_FMT_PEM,
		     GNUTLS_X509_CRT_LIST_IMPORT_FAIL_IF_EXCEED | GNUTLS_X509_CRT_LIST_SORT)) < 0)
		return error_set(err, ERR_INVALID, "%s", gnutls_strerror(code));
	current = pair;
	return 0;
}

int tls_retrieve(gnutls_session_t session UNUSED, const gnutls_datum_t *issuers UNUSED,
		 int issuer_count UNUSED, const gnutls_pk_algorithm_t *algorithms UNUSED,
		 int algorithm_count UNUSED, gnutls_pcert_st **chain, unsigned *length,
		 gnutls_privkey_t *key)
{
	*chain = current->chain;
	*length = current->length;
	*key = current->key;
	return 0;
}

/* Not a refusal, which would also hold back whatever else a reload brings, such as a revocation. */
static void warn_if_expired(void)
{
	gnutls_x509_crt_t leaf;

	if (gnutls_pcert_export_x509(current->chain, &leaf) < 0)
		return;
	if (gnutls_x509_crt_get_expiration_time(leaf) < time(NULL))
		log_line("the certificate has expired");
	gnutls_x509_crt_deinit(leaf);
}

int tls_check_input(struct error *err)
{
	static char input[2 * (PEM_MAX + 1) + 2];

	if (read_full(STDIN_FILENO, input, sizeof(input) - 2) < 0)
		return error_sys(err, "read the pair");
	if (tls_install(input, input + strlen(input) + 1, err) < 0)
		return -1;
	warn_if_expired();
	return 0;
}
