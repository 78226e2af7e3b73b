/* A last label that starts with a digit would make resolvers read it as a number, as in 0x7f.1. */
#include "common/net/egress.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/units.h"

static bool is_host_name(const char *name)
{
	const char *last_dot = strrchr(name, '.');

	return text_is_made_of(name, CHARS_LOWER CHARS_DIGIT ".-_") && *name != '.' &&
	       *name != '-' && !strstr(name, "..") &&
	       isalpha((unsigned char)(last_dot ? last_dot[1] : *name));
}

int destination_parse(const char *host, uint64_t port, struct destination *destination,
		      struct error *err)
{
	size_t length = strlen(host);

	*destination = (struct destination){ .port = port };
	length -= length && host[length - 1] == '.';
	for (size_t i = 0; i < MIN(length, HOST_NAME_LENGTH_MAX); i++)
		destination->host[i] = (char)tolower((unsigned char)host[i]);
	destination->is_literal = ip_parse(destination->host, &destination->ip);
	if (destination->is_literal)
		snprintf(destination->host, sizeof(destination->host), "%s",
			 ip_format(&destination->ip).text);
	else if (length > HOST_NAME_LENGTH_MAX || !is_host_name(destination->host))
		return error_set(err, ERR_INVALID, "\"%.100s\" is not a host's name or address",
				 host);
	return port ? 0 : error_set(err, ERR_INVALID, "there is no port 0");
}

struct destination_text destination_format(const char *host, uint64_t port)
{
	struct destination_text out;

	snprintf(out.text, sizeof(out.text), strchr(host, ':') ? "[%s]:%" PRIu64 : "%s:%" PRIu64,
		 host, port);
	return out;
}

bool port_range_parse(const char *text, struct port_range *range)
{
	const char *dash = strchr(text, '-');
	struct error unused;
	char first[32];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(text, "-"), text);
	return quantity_parse(UNIT_COUNT, first, &range->first, &unused) == 0 &&
	       quantity_parse(UNIT_COUNT, dash ? dash + 1 : first, &range->last, &unused) == 0 &&
	       range->first && range->first <= range->last && range->last <= UINT16_MAX;
}

/* Cuts HOST, HOST:PORTS, [HOST] or [HOST]:PORTS in two. Returns the host, or NULL. */
static char *split(char *text, struct port_range *ports)
{
	char *host = text + (*text == '['), *rest = host + strcspn(host, *text == '[' ? "]" : ":");

	if (*text == '[') {
		if (!*rest)
			return NULL;
		*rest++ = '\0';
	}
	if (streq(rest, ":*"))
		*ports = (struct port_range){ 1, UINT16_MAX };
	else if (*rest && (*rest != ':' || !port_range_parse(rest + 1, ports)))
		return NULL;
	*rest = '\0';
	return host;
}

int egress_parse_rule(const char *text, struct egress_rule *rule, struct arena *arena,
		      struct error *err)
{
	char *copy = arena_text(arena, text, strlen(text));
	char *host = copy ? split(copy, &rule->ports) : NULL;
	const char *domain = after_prefix(host ?: "", "*.");
	struct destination named;

	rule->text = text;
	if (!copy)
		return error_no_memory(err);
	if (host && streq(host, "public")) {
		rule->kind = RULE_PUBLIC;
		rule->ports =
			rule->ports.first ? rule->ports : (struct port_range){ 1, UINT16_MAX };
	} else if (host && ip_parse_range(host, &rule->range)) {
		rule->kind = RULE_RANGE;
	} else if (host && destination_parse(domain ?: host, 1, &named, err) == 0 &&
		   !named.is_literal) {
		rule->kind = domain ? RULE_DOMAIN : RULE_NAME;
		if (!(rule->name = arena_printf(arena, "%s%s", domain ? "." : "", named.host)))
			return error_no_memory(err);
	} else {
		return error_set(
			err, ERR_INVALID,
			"\"%.100s\" is not a rule such as example.com:443, *.example.com:443, "
			"10.1.0.0/16:5000, [fd00::1]:443 or public",
			text);
	}
	return 0;
}

static bool has_port(const struct egress_rule *rule, uint64_t port)
{
	return rule->ports.first ? port_range_has(rule->ports, port) : port == 80 || port == 443;
}

static bool has_name(const struct egress_rule *rule, const char *host)
{
	if (rule->kind == RULE_DOMAIN)
		return strlen(host) > strlen(rule->name) &&
		       streq(host + strlen(host) - strlen(rule->name), rule->name);
	return rule->kind == RULE_NAME && streq(host, rule->name);
}

bool egress_lists_name(const struct egress *egress, const struct destination *destination)
{
	for (size_t i = 0; i < egress->count; i++)
		if (has_port(&egress->rules[i], destination->port) &&
		    has_name(&egress->rules[i], destination->host))
			return true;
	return false;
}

bool egress_may_look_up(const struct egress *egress, const struct destination *destination)
{
	for (size_t i = 0; i < egress->count; i++)
		if (egress->rules[i].kind == RULE_PUBLIC &&
		    has_port(&egress->rules[i], destination->port))
			return true;
	return egress_lists_name(egress, destination);
}

bool egress_allows(const struct egress *egress, const struct destination *destination,
		   const struct ip *ip, bool is_ours)
{
	bool is_special = ip_is_special(ip), is_named = egress_may_look_up(egress, destination);

	if (!is_named && !destination->is_literal)
		return false;
	if (is_named && !is_special && !is_ours)
		return true;
	for (size_t i = 0; i < egress->count; i++) {
		const struct egress_rule *rule = &egress->rules[i];

		if (rule->kind == RULE_RANGE && has_port(rule, destination->port) &&
		    ip_is_in(ip, &rule->range) && ip_is_v4(ip) == ip_is_v4(&rule->range.first) &&
		    (rule->range.bits == 128 ||
		     (is_special ? ip_range_is_special(&rule->range) : !is_ours)))
			return true;
	}
	return false;
}

bool egress_leaves_unresolved(const struct egress *egress, const struct egress_proxy *upstream,
			      const struct destination *destination)
{
	return upstream->resolves && egress_lists_name(egress, destination);
}
