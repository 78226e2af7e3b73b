/* Open Terminal's API, for Open WebUI. Each user that it names has a sandbox of the key's tenant.
 */
#pragma once

#include "supervisor/http/exchange.h"

/* Returns whether the request is one of those. */
bool terminal_route(struct exchange *exchange);
