#include "proxy/authority.h"

#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <time.h>

#define DAY_S ((time_t)24 * 60 * 60)
/* It lasts as long as its server runs. */
#define AUTHORITY_DAYS 3650
#define SERIAL_SIZE 16
#define KEY_ID_MAX 64

#define TRY(call) ((code = (call)) >= 0)

static gnutls_x509_crt_t issuer;
static gnutls_x509_privkey_t issuers_key, hosts_key;

static int make_key(gnutls_x509_privkey_t *key)
{
	int code = gnutls_x509_privkey_init(key);

	return code < 0 ? code
			: gnutls_x509_privkey_generate(
				  *key, GNUTLS_PK_ECDSA,
				  GNUTLS_CURVE_TO_BITS(GNUTLS_ECC_CURVE_SECP256R1), 0);
}

/* Strict checkers, such as Python 3.13, want the key usage and both key identifiers. */
static int fill(gnutls_x509_crt_t certificate, gnutls_x509_privkey_t key, const char *name,
		bool is_authority)
{
	uint8_t serial[SERIAL_SIZE] = { 1 }, id[KEY_ID_MAX];
	size_t id_size = sizeof(id);
	time_t now = time(NULL);
	int code;

	if (TRY(gnutls_rnd(GNUTLS_RND_NONCE, serial + 1, sizeof(serial) - 1)) &&
	    TRY(gnutls_x509_crt_set_version(certificate, 3)) &&
	    TRY(gnutls_x509_crt_set_serial(certificate, serial, sizeof(serial))) &&
	    TRY(gnutls_x509_crt_set_activation_time(certificate, now - DAY_S)) &&
	    TRY(gnutls_x509_crt_set_expiration_time(
		    certificate, now + DAY_S * (is_authority ? AUTHORITY_DAYS : 1))) &&
	    TRY(gnutls_x509_crt_set_dn_by_oid(certificate, GNUTLS_OID_X520_COMMON_NAME, 0, name,
					      (unsigned)strlen(name))) &&
	    TRY(gnutls_x509_crt_set_key(certificate, key)) &&
	    TRY(gnutls_x509_crt_set_basic_constraints(certificate, is_authority,
						      is_authority ? 0 : -1)) &&
	    TRY(gnutls_x509_crt_set_key_usage(
		    certificate, is_authority ? GNUTLS_KEY_KEY_CERT_SIGN | GNUTLS_KEY_CRL_SIGN
					      : GNUTLS_KEY_DIGITAL_SIGNATURE)) &&
	    TRY(gnutls_x509_crt_get_key_id(certificate, 0, id, &id_size)))
		code = gnutls_x509_crt_set_subject_key_id(certificate, id, id_size);
	return code;
}

static int fail(int code, struct error *err)
{
	return error_set(err, ERR_UNAVAILABLE, "the certificate authority: %s",
			 gnutls_strerror(code));
}

int authority_make(int fd, struct error *err)
{
	char certificate[AUTHORITY_PEM_MAX] = "", key[AUTHORITY_PEM_MAX] = "";
	int code;

	if (!(TRY(make_key(&issuers_key)) && TRY(gnutls_x509_crt_init(&issuer)) &&
	      TRY(fill(issuer, issuers_key, "Cordon's proxy", true)) &&
	      TRY(gnutls_x509_crt_sign2(issuer, issuer, issuers_key, GNUTLS_DIG_SHA256, 0)) &&
	      TRY(gnutls_x509_crt_export(issuer, GNUTLS_X509_FMT_PEM, certificate,
					 &(size_t){ sizeof(certificate) - 1 })) &&
	      TRY(gnutls_x509_privkey_export_pkcs8(issuers_key, GNUTLS_X509_FMT_PEM, NULL,
						   GNUTLS_PKCS_PLAIN, key,
						   &(size_t){ sizeof(key) - 1 }))))
		return fail(code, err);
	if (write_all(fd, certificate, strlen(certificate) + 1) < 0 ||
	    write_all(fd, key, strlen(key) + 1) < 0)
		return error_sys(err, "write the certificate authority");
	return 0;
}

static gnutls_datum_t datum_of(const char *text)
{
	return (gnutls_datum_t){ unconst(text), (unsigned)strlen(text) };
}

int authority_load(const struct authority *texts, struct error *err)
{
	const gnutls_datum_t certificate = datum_of(texts->certificate), key = datum_of(texts->key);
	int code;

	if (TRY(gnutls_x509_crt_init(&issuer)) &&
	    TRY(gnutls_x509_crt_import(issuer, &certificate, GNUTLS_X509_FMT_PEM)) &&
	    TRY(gnutls_x509_privkey_init(&issuers_key)) &&
	    TRY(gnutls_x509_privkey_import(issuers_key, &key, GNUTLS_X509_FMT_PEM)) &&
	    TRY(make_key(&hosts_key)))
		return 0;
	return fail(code, err);
}

static int name_host(gnutls_x509_crt_t certificate, const struct destination *host)
{
	size_t start = ip_is_v4(&host->ip) ? IP_V4_AT : 0;

	return host->is_literal
		       ? gnutls_x509_crt_set_subject_alt_name(
				 certificate, GNUTLS_SAN_IPADDRESS, host->ip.bytes + start,
				 (unsigned)(sizeof(host->ip.bytes) - start), GNUTLS_FSAN_SET)
		       : gnutls_x509_crt_set_subject_alt_name(
				 certificate, GNUTLS_SAN_DNSNAME, host->host,
				 (unsigned)strlen(host->host), GNUTLS_FSAN_SET);
}

int authority_certify(gnutls_certificate_credentials_t credentials, const struct destination *host)
{
	gnutls_x509_crt_t certificate;
	uint8_t id[KEY_ID_MAX];
	size_t id_size = sizeof(id);
	int code = gnutls_x509_crt_init(&certificate);

	if (code < 0)
		return code;
	gnutls_certificate_set_flags(credentials, GNUTLS_CERTIFICATE_SKIP_KEY_CERT_MATCH);
	/* A common name can have only 64 characters. */
	if (TRY(fill(certificate, hosts_key, FORMAT("%.64s", host->host), false)) &&
	    TRY(name_host(certificate, host)) &&
	    TRY(gnutls_x509_crt_set_key_purpose_oid(certificate, GNUTLS_KP_TLS_WWW_SERVER, 0)) &&
	    TRY(gnutls_x509_crt_get_subject_key_id(issuer, id, &id_size, NULL)) &&
	    TRY(gnutls_x509_crt_set_authority_key_id(certificate, id, id_size)) &&
	    TRY(gnutls_x509_crt_sign2(certificate, issuer, issuers_key, GNUTLS_DIG_SHA256, 0)))
		code = gnutls_certificate_set_x509_key(credentials, &certificate, 1, hosts_key);
	gnutls_x509_crt_deinit(certificate);
	return code;
}
