#include "supervisor/preview/token.h"

#include <strings.h>

/* If memory runs out a part is left out, and with it no more than the visitor's own words. */
static void add(struct buffer *out, const char *before, const char *part, size_t size)
{
	buffer_printf(out, "%s%.*s", before, (int)size, part);
}

static struct slice slice_at(const char *start, const char *end)
{
	return (struct slice){ (const uint8_t *)start, (size_t)(end - start) };
}

struct slice token_take_from_target(const char *target, struct buffer *rest)
{
	struct slice token = slice_of_text("");
	const char *part = target + strcspn(target, "?"), *joiner = "?";

	add(rest, "", target, (size_t)(part - target));
	for (const char *end; *part++; part = end) {
		const char *value = after_prefix(part, TOKEN_PARAMETER "=");

		end = part + strcspn(part, "&");
		if (value) {
			token = slice_at(value, end);
		} else {
			add(rest, joiner, part, (size_t)(end - part));
			joiner = "&";
		}
	}
	return token;
}

static bool is_ours(const char *cookie)
{
	return memmem(cookie, strcspn(cookie, ";"), TOKEN_COOKIE, strlen(TOKEN_COOKIE));
}

struct slice token_take_from_cookies(const char *cookies, const char *name, struct buffer *rest)
{
	struct slice token = slice_of_text("");

	for (const char *part = cookies, *end; *(part += strspn(part, "; \t")); part = end) {
		const char *value = after_prefix(after_prefix(part, name) ?: "", "=");

		end = part + strcspn(part, ";");
		if (value)
			token = slice_at(value, end);
		else if (!is_ours(part))
			add(rest, buffer_size(rest) ? "; " : "", part, (size_t)(end - part));
	}
	return token;
}

void token_confine_cookie(const char *cookie, struct buffer *confined)
{
	const char *part = cookie + strcspn(cookie, ";");

	if (is_ours(cookie))
		return;
	add(confined, "", cookie, (size_t)(part - cookie));
	for (size_t size; *(part += strspn(part, "; \t")); part += size) {
		size = strcspn(part, ";");
		if (strncasecmp(part, "Domain", strlen("Domain")) != 0)
			add(confined, "; ", part, size);
	}
}
