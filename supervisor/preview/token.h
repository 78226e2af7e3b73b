/* Where a visitor's token is, and how it is kept from the app. */
#pragma once

#include "common/base/buffer.h"

#define TOKEN_PARAMETER "cordon_token"
#define TOKEN_COOKIE "cordon-preview-"

/* Appends the request's target without the parameter, and returns that's value, if any. */
struct slice token_take_from_target(const char *target, struct buffer *rest);

/* Likewise for a Cookie header and the cookie of this name. It leaves out every preview's. */
struct slice token_take_from_cookies(const char *cookies, const char *name, struct buffer *rest);

/*
 * Appends an app's Set-Cookie without any Domain, with which it would reach other previews. It
 * appends nothing for one that could pass for a token.
 */
void token_confine_cookie(const char *cookie, struct buffer *confined);
