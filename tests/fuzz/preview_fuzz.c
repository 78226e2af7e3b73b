/* HOST|TARGET|COOKIE|SET-COOKIE: what a visitor and an app send. */
#include "supervisor/http/preview_host.h"
#include "supervisor/preview/token.h"
#include "tests/fuzz/fuzz.h"

static bool has(const struct buffer *text, const char *part)
{
	return memmem(buffer_bytes(text), buffer_size(text), part, strlen(part));
}

void fuzz(struct slice input, struct arena *arena)
{
	AUTO_BUFFER struct buffer target = { 0 }, cookies = { 0 }, cookie = { 0 };
	struct preview_host host;

	if (preview_host_parse(take_text(&input, arena), &host))
		must(strlen(host.sandbox) == ID_LENGTH);
	token_take_from_target(take_text(&input, arena), &target);
	must(buffer_append(&target, "", 1) == 0);
	must(!token_take_from_target((const char *)buffer_bytes(&target), &cookie).size);
	token_take_from_cookies(take_text(&input, arena), TOKEN_COOKIE "1", &cookies);
	must(!has(&cookies, TOKEN_COOKIE));
	buffer_done(&cookie);
	token_confine_cookie(take_text(&input, arena), &cookie);
	must(!has(&cookie, "; domain") && !has(&cookie, ";Domain"));
}
