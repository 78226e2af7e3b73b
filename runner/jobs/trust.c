#include "runner/jobs/trust.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/base/base64.h"
#include "runner/jobs/marker.h"

#define DUMMY "cordon-adds-the-real-value"
#define ROOTS_MAX (4 * MIB)
#define BEGIN "-----BEGIN CERTIFICATE-----"

typedef int converter(const struct buffer *pem, struct buffer *out);

int trust_set_dummies(struct strings names)
{
	for (size_t i = 0; i < names.count; i++)
		if (setenv(names.items[i], DUMMY, 1) < 0)
			return -1;
	return 0;
}

/* Debian's and Alpine's, Red Hat's, SUSE's, and LibreSSL's. "" if the image has none. */
static const char *find_system_roots(void)
{
	static const char *const places[] = { "/etc/ssl/certs/ca-certificates.crt",
					      "/etc/pki/tls/certs/ca-bundle.crt",
					      "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem" };

	for (size_t i = 0; i < COUNT(places); i++)
		if (access(places[i], R_OK) == 0)
			return places[i];
	return "";
}

static int as_pem(const struct buffer *pem, struct buffer *out)
{
	return buffer_append(out, buffer_bytes(pem), buffer_size(pem));
}

static int add_number(struct buffer *out, uint64_t number, size_t size)
{
	number = htobe64(number);
	return buffer_append(out, (const uint8_t *)&number + sizeof(number) - size, size);
}

static int add_text(struct buffer *out, const char *text)
{
	return add_number(out, strlen(text), 2) | buffer_printf(out, "%s", text);
}

/* Java reads only a keystore. With no password it does not look for the digest at the end. */
static int as_keystore(const struct buffer *pem, struct buffer *out)
{
	enum {
		VERSION = 2,
		TRUSTED_CERTIFICATE = 2
	};
	AUTO_BUFFER struct buffer entries = { 0 };
	struct slice rest = buffer_slice(pem);
	uint64_t count = 0;
	int failed = 0;

	for (const uint8_t *start, *end;
	     (start = memmem(rest.bytes, rest.size, BEGIN, strlen(BEGIN)));) {
		AUTO_BUFFER struct buffer der = { 0 };

		rest = slice_after(rest, (size_t)(start - rest.bytes) + strlen(BEGIN));
		if (!(end = memchr(rest.bytes, '-', rest.size)) ||
		    base64_decode((struct slice){ rest.bytes, (size_t)(end - rest.bytes) }, &der) <
			    0)
			continue;
		failed |= add_number(&entries, TRUSTED_CERTIFICATE, 4);
		failed |= add_text(&entries, FORMAT("%" PRIu64, count++));
		failed |= add_number(&entries, 0, 8); /* when it was added */
		failed |= add_text(&entries, "X.509");
		failed |= add_number(&entries, buffer_size(&der), 4);
		failed |= as_pem(&der, &entries);
	}
	failed |= add_number(out, UINT64_C(0xfeedfeed) << 32 | VERSION, 8);
	failed |= add_number(out, count, 4);
	return failed | as_pem(&entries, out);
}

static int write_copy(const char *path, const char *roots, const char *certificate,
		      converter *convert)
{
	AUTO_BUFFER struct buffer pem = { 0 }, copy = { 0 };
	AUTO_FD int source = open(roots, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char *draft = FORMAT("%s.XXXXXX", path);

	if ((*roots && read_all(source, &pem, ROOTS_MAX) < 0) ||
	    buffer_printf(&pem, "\n%s", certificate) < 0 || convert(&pem, &copy) < 0)
		return -1;

	AUTO_FD int fd = mkostemp(draft, O_CLOEXEC);

	if (fd >= 0 && write_all(fd, buffer_bytes(&copy), buffer_size(&copy)) == 0 &&
	    fchmod(fd, 0644) == 0 && rename(draft, path) == 0)
		return 0;
	unlink(draft);
	return -1;
}

/* Its name changes with the roots, so that it is made once for each. */
static int find_copy(char path[static PATH_MAX], const char *roots, const char *certificate,
		     converter *convert)
{
	struct stat status = { 0 };

	if ((*roots && stat(roots, &status) < 0) ||
	    path_format(path, SANDBOX_TMP "/.cordon-roots-%" PRIx64 "-%u-%jx-%jx-%jx.%s",
			marker_first(), geteuid(), (uintmax_t)status.st_ino,
			(uintmax_t)status.st_size, (uintmax_t)status.st_mtime,
			convert == as_pem ? "pem" : "jks") < 0)
		return -1;
	/* On a host that the runner is attached to, another user could have made it. */
	return lstat(path, &status) == 0 && status.st_uid == geteuid()
		       ? 0
		       : write_copy(path, roots, certificate, convert);
}

void trust_authority(const char *certificate)
{
	static const char *const variables[] = { "SSL_CERT_FILE",       "CURL_CA_BUNDLE",
						 "REQUESTS_CA_BUNDLE",  "GIT_SSL_CAINFO",
						 "CARGO_HTTP_CAINFO",   "AWS_CA_BUNDLE",
						 "NODE_EXTRA_CA_CERTS", "DENO_CERT" };
	AUTO_FREE char *usual = strdup(getenv("SSL_CERT_FILE") ?: find_system_roots());
	AUTO_FREE char *options = NULL;
	char path[PATH_MAX];

	for (size_t i = 0; usual && i < COUNT(variables); i++)
		if (find_copy(path, getenv(variables[i]) ?: usual, certificate, as_pem) == 0)
			setenv(variables[i], path, 1);
	/* Later options win, so a job's own keystore does. */
	if (usual && find_copy(path, usual, certificate, as_keystore) == 0 &&
	    asprintf(&options, "-Djavax.net.ssl.trustStore=%s %s", path,
		     getenv("JAVA_TOOL_OPTIONS") ?: "") > 0)
		setenv("JAVA_TOOL_OPTIONS", options, 1);
}
