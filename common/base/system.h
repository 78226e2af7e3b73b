/* Finding a program that is not Cordon's, and building its environment. */
#pragma once

#include "common/base/error.h"
#include "common/base/io.h"

/* Not PATH: a user's own directory there must not choose what root runs. */
#define SYSTEM_DIRECTORIES "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* What Go's HTTP and TLS clients read. */
#define GO_NETWORK_VARIABLES                                                                       \
	"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy",          \
		"SSL_CERT_FILE", "SSL_CERT_DIR"

/* A name is looked for in those directories. An absolute path stands for itself. */
int system_find(const char *name, char path[static PATH_MAX], struct error *err);

/* Writes NAME=VALUE for each that we have, and then NULL. `names` ends with NULL. */
void system_inherit(const char **env, const char *const *names);
