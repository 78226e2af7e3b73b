/* Turns away requests that a web page made without the user's leave, and oversized headers. */
#pragma once

#include "supervisor/http/exchange.h"

/* If false, the request has been answered. */
bool guard_admit(struct exchange *exchange);
