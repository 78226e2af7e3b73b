/* The server's certificate, which a reload can replace under live connections. */
#pragma once

#include <gnutls/abstract.h>

#include "common/base/error.h"

/* TLS 1.2 and 1.3, with forward secrecy and authenticated encryption only. */
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA:-SHA1:%SERVER_PRECEDENCE"

/* Both are PEM. On failure the last pair stays. */
int tls_install(const char *certificate, const char *key, struct error *err);

/* For libmicrohttpd. */
gnutls_certificate_retrieve_function2 tls_retrieve;

/* For cordon-setup, which gives the pair on standard input, each ending in a NUL. */
int tls_check_input(struct error *err);
