/* Undoes what a body's headers say was done to it, or refuses it. No handler sees a wrapping. */
#pragma once

#include "supervisor/http/exchange.h"

/* Gives the exchange a decoder if it needs one. If false, the request has been answered. */
bool coding_admit(struct exchange *exchange);
