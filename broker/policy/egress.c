#include "broker/policy/egress.h"

#include <sodium.h>

#define LOGIN_MAX 512
#define FIRST_UNPRIVILEGED_PORT 1024

int read_port_range(struct reader *reader, const struct node *node, void *target)
{
	struct port_range *range = target;

	if (node->kind == NODE_TEXT &&
	    (streq(node->text, "none") ||
	     (port_range_parse(node->text, range) && range->first >= FIRST_UNPRIVILEGED_PORT)))
		return 0;
	return reader_fail(
		reader, node,
		"expected none, or a range of the host's ports such as 8000-8099, from %d up",
		FIRST_UNPRIVILEGED_PORT);
}

int read_egress(struct reader *reader, const struct node *node, void *target)
{
	struct egress *egress = target;
	struct strings texts;

	if (read_texts(reader, node, &texts) < 0 ||
	    !(egress->rules = reader_expect_items(reader, node, NODE_LIST, sizeof(*egress->rules))))
		return -1;
	for (const struct node *child = node->first; child; child = child->next)
		if (egress_parse_rule(child->text, &egress->rules[egress->count++], reader->arena,
				      reader->err) < 0)
			return reader_blame(
				reader, &(struct node){ .key = node->key, .line = child->line });
	return 0;
}

static int read_proxy_address(struct reader *reader, const struct node *node, void *target)
{
	struct egress_proxy *proxy = target;
	struct egress_rule rule = { 0 };
	struct error unused;

	/* The message does not quote it, since it may be a URL with a password. */
	if (node->kind != NODE_TEXT ||
	    egress_parse_rule(node->text, &rule, reader->arena, &unused) < 0 || !rule.ports.first ||
	    rule.ports.first != rule.ports.last ||
	    (rule.kind != RULE_NAME && (rule.kind != RULE_RANGE || rule.range.bits != 128)))
		return reader_fail(reader, node,
				   "expected HOST:PORT, with no http:// and no login");
	proxy->host =
		rule.name ?: arena_printf(reader->arena, "%s", ip_format(&rule.range.first).text);
	proxy->port = rule.ports.first;
	return proxy->host ? 0 : error_no_memory(reader->err);
}

static int read_proxy_login(struct reader *reader, const struct node *node, void *target)
{
	const size_t room = sodium_base64_ENCODED_LEN(LOGIN_MAX, sodium_base64_VARIANT_ORIGINAL);
	char *encoded = arena_alloc(reader->arena, room, 1);

	if (node->kind != NODE_TEXT || !strchr(node->text, ':') || strlen(node->text) > LOGIN_MAX)
		return reader_fail(reader, node, "expected USER:PASSWORD, in up to %d bytes",
				   LOGIN_MAX);
	if (!encoded)
		return error_no_memory(reader->err);
	*(const char **)target =
		sodium_bin2base64(encoded, room, (const uint8_t *)node->text, strlen(node->text),
				  sodium_base64_VARIANT_ORIGINAL);
	return 0;
}

int read_egress_proxy(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "address", .read = read_proxy_address },
		{ "login", read_proxy_login, offsetof(struct egress_proxy, login) },
		{ "resolves", read_bool, offsetof(struct egress_proxy, resolves) },
		{ 0 },
	};
	const struct egress_proxy *proxy = target;

	if (node->kind == NODE_TEXT)
		return read_proxy_address(reader, node, target);
	if (read_map(reader, node, keys, target) < 0)
		return -1;
	return *proxy->host ? 0 : reader_fail(reader, node, "it needs `address`");
}
