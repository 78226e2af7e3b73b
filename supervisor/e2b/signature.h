/* A signed URL names no sandbox, so it is tried against each token that has lately been seen. */
#pragma once

#include "supervisor/http/exchange.h"

/* For the exchange's sandbox. */
void signature_note_token(const struct exchange *exchange, const char *token);
void signature_forget_tokens(const struct exchange *exchange);

/* Gives the token that signed it, and sets the exchange's sandbox. If NULL, it has answered. */
const char *signature_check(struct exchange *exchange);
