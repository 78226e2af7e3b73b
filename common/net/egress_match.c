/* The part of egress.h that holds a destination to the rules. */
#include "common/net/egress.h"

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
