#include "supervisor/http/route.h"

#include "supervisor/http/reply.h"

static bool path_matches(struct exchange *exchange, const char *pattern)
{
	char *const captures[] = { exchange->sandbox, exchange->job };
	const char *path = exchange->path;

	*exchange->sandbox = *exchange->job = '\0';
	for (size_t captured = 0; *pattern; pattern++) {
		size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;

		if (length == 0 || length > NAME_MAX_LENGTH)
			return false;
		if (*pattern == '*' && captured < COUNT(captures))
			snprintf(captures[captured++], length + 1, "%s", path);
		path += length;
	}
	return !*path;
}

bool route_find(struct exchange *exchange, const struct route *routes, size_t count,
		const char *manual)
{
	const char *method = exchange->method;
	char others[64] = "";

	for (const struct route *route = routes; route < routes + count; route++) {
		if (!path_matches(exchange, route->pattern))
			continue;
		if (streq(method, route->method) ||
		    (route->access == ROUTE_PUBLIC && streq(method, "HEAD"))) {
			exchange->route = route;
			return true;
		}
		snprintf(others + strlen(others), sizeof(others) - strlen(others), "%s%s",
			 *others ? ", " : "", route->method);
	}
	if (!*others) {
		reply_failure(exchange, ERR_NOT_FOUND, "there is no route %.200s; see %s",
			      exchange->path, manual);
		return false;
	}
	reply_failure(exchange, ERR_INVALID, "%.200s takes %s, not %.16s", exchange->path, others,
		      method);
	exchange_add_header(exchange, "Allow", others);
	return false;
}
