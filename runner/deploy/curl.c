/* docker_curl. */
#include <inttypes.h>

#include "common/base/text.h"
#include "runner/deploy/bindings.h"

#define PAGE_CHARACTERS 4000

/* The same URL, with the VM's own port; or NULL. Nothing is ever asked of the host. */
static const char *inside_url(const struct tool_call *call, const char *url)
{
	const char *scheme = after_prefix(url, "https://") ? "https://" : "http://";
	const char *host = after_prefix(url, scheme) ?: url;
	const char *number = after_prefix(host, "127.0.0.1:") ?: after_prefix(host, "localhost:");
	char *rest = NULL;
	uint64_t port = number && strspn(number, CHARS_DIGIT)
				? bindings_behind(call, strtoull(number, &rest, 10))
				: 0;

	return port && (!*rest || strchr("/?#", *rest))
		       ? text_make("%s127.0.0.1:%" PRIu64 "%s", scheme, port, rest)
		       : NULL;
}

static size_t size_of_characters(const char *text, size_t count)
{
	size_t size = 0;

	while (text[size] && (utf8_is_continuation((uint8_t)text[size]) || count--))
		size++;
	return size;
}

/* A reply that has begun is worth showing, even if it never ended. */
static bool say_reply(const char *reply)
{
	const char *end = strstr(reply, "\r\n\r");

	if (!after_prefix(reply, "HTTP/") || !end)
		return say_failure("%s", reply);

	const char *head = text_make("%.*s", (int)(end - reply), reply);
	const char *status = head + strcspn(head, " "),
		   *header = strcasestr(head, "\nContent-Type:");
	const char *type = header ? header + strlen("\nContent-Type:") : " none";
	const char *page = after_prefix(end, "\r\n\r\n") ?: "";
	size_t size = size_of_characters(page, PAGE_CHARACTERS);

	say("Status:%.*s\nContent-Type:%.*s\n\n%.*s%s", (int)strcspn(status, "\r"), status,
	    (int)strcspn(type, "\r"), type, (int)size, page,
	    page[size] ? "\n[the rest is left out]" : "");
	return true;
}

bool deploy_curl(const struct tool_call *call)
{
	const char *url = inside_url(call, call_text(call, "url")),
		   *method = call_text(call, "method");
	struct command *curl = command_new(
		call,
		"curl --disable --silent --show-error --globoff --noproxy * --insecure --include",
		NULL);

	if (!url) {
		say("url: only a TCP port that this sandbox has published can be fetched, as "
		    "http://127.0.0.1:PORT/PATH.%s",
		    *call_text(call, "published") ? "" : " It has published none.");
		bindings_say_published(call);
		return false;
	}
	if (*method && !text_is_made_of(method, CHARS_ALNUM))
		return say_failure("method: expected a word such as GET or POST.");

	int64_t timeout_s = MAX(call_number(call, "timeoutSec"), 1);

	command_extend(curl, "--header Expect: --max-time", text_make("%" PRId64, timeout_s));
	command_extend(curl, "--url", url);
	if (streq(method, "HEAD"))
		command_add(curl, "--head");
	else if (*method)
		command_extend(curl, "--request", method);
	if (*call_text(call, "body"))
		command_extend(curl, "--data-raw $body --header", "Content-Type: application/json");
	curl->keeps_head = true;
	return say_reply(command_run(curl)->output);
}
