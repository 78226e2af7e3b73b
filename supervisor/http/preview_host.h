/* A preview's host is PORT-ID.DOMAIN, and each such name is kept from the API, whatever its domain.
 */
#pragma once

#include "common/wire/limits.h"

struct preview_host {
	uint64_t port;
	char sandbox[ID_LENGTH + 1];
	bool has_our_domain;
};

/* Takes a Host header, or an origin after its scheme. */
bool preview_host_parse(const char *authority, struct preview_host *host);
