#include "common/net/egress.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/units.h"

/* A last label that starts with a digit would make resolvers read it as a number, as in 0x7f.1. */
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
	return count_pair_parse(text, "-", &range->first, &range->last) && range->first &&
	       range->first <= range->last && range->last <= UINT16_MAX;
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
