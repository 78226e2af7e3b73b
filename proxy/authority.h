/* The certificate authority that jobs trust for the hosts that have a credential. */
#pragma once

#include <gnutls/gnutls.h>

#include "common/net/egress.h"

/* Writes a new one's certificate and key, in PEM, each ending in a NUL. */
int authority_make(int fd, struct error *err);

int authority_load(const struct authority *texts, struct error *err);

/* Gives the credentials a certificate for the host. Returns GnuTLS's code. */
int authority_certify(gnutls_certificate_credentials_t credentials, const struct destination *host);
