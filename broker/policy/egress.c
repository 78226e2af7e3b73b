#include "broker/policy/egress.h"

#include <sodium.h>

#define LOGIN_MAX 512
#define FIRST_UNPRIVILEGED_PORT 1024

void read_port_range(struct reader *reader, const struct node *node, void *target)
{
	struct port_range *range = target;

	if (!streq(node->text, "none") &&
	    !(port_range_parse(node->text, range) && range->first >= FIRST_UNPRIVILEGED_PORT))
		reader_fail(reader, node,
			    "expected none, or a range of the host's ports such as 8000-8099, from "
			    "%d up",
			    FIRST_UNPRIVILEGED_PORT);
}

static void read_rule(struct reader *reader, const struct node *node, void *target)
{
	const char *text;

	read_text(reader, node, &text);
	if (egress_parse_rule(text, target, reader->arena, &reader->cause) < 0)
		reader_blame(reader, node);
}

void read_egress(struct reader *reader, const struct node *node, void *target)
{
	struct egress *egress = target;

	egress->rules = read_list(reader, node, sizeof(*egress->rules), read_rule);
	egress->count = node->count;
}

static void read_proxy_address(struct reader *reader, const struct node *node, void *target)
{
	struct egress_proxy *proxy = target;
	struct egress_rule rule = { 0 };

	/* The message does not quote it, since it may be a URL with a password. */
	if (egress_parse_rule(node->text, &rule, reader->arena, &reader->cause) < 0 ||
	    !rule.ports.first || rule.ports.first != rule.ports.last ||
	    (rule.kind != RULE_NAME && (rule.kind != RULE_RANGE || rule.range.bits != 128)))
		reader_fail(reader, node, "expected HOST:PORT, with no http:// and no login");
	proxy->host =
		rule.name ?: arena_printf(reader->arena, "%s", ip_format(&rule.range.first).text);
	proxy->port = rule.ports.first;
}

static void read_proxy_login(struct reader *reader, const struct node *node, void *target)
{
	const size_t room = sodium_base64_ENCODED_LEN(LOGIN_MAX, sodium_base64_VARIANT_ORIGINAL);
	char *encoded = arena_alloc(reader->arena, room, 1);

	if (!strchr(node->text, ':') || strlen(node->text) > LOGIN_MAX)
		reader_fail(reader, node, "expected USER:PASSWORD, in up to %d bytes", LOGIN_MAX);
	else if (encoded)
		*(const char **)target =
			sodium_bin2base64(encoded, room, (const uint8_t *)node->text,
					  strlen(node->text), sodium_base64_VARIANT_ORIGINAL);
}

void read_egress_proxy(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "address", .read = read_proxy_address },
		{ "login", read_proxy_login, offsetof(struct egress_proxy, login) },
		{ "resolves", read_bool, offsetof(struct egress_proxy, resolves) },
		{ 0 },
	};
	struct egress_proxy *proxy = target;

	if (node->kind == NODE_TEXT)
		read_proxy_address(reader, node, proxy);
	else
		read_map(reader, node, keys, proxy);
	if (!proxy->port)
		reader_fail(reader, node, "it needs `address`");
}
