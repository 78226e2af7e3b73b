/* The part of egress.h that holds a destination to the rules. */
#include "common/net/egress.h"

static bool has_port(const struct egress_rule *rule, uint64_t port)
{
	return rule->ports.first ? port_range_has(rule->ports, port) : port == 80 || port == 443;
}

bool egress_rule_has_name(const struct egress_rule *rule, const char *host)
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
		    egress_rule_has_name(&egress->rules[i], destination->host))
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

static bool covers_hosts(const struct egress_rule *rule, const struct egress_rule *asked)
{
	bool is_special = asked->kind == RULE_RANGE && ip_range_is_special(&asked->range);

	if (rule->kind == RULE_PUBLIC)
		return !is_special;
	if (asked->kind == RULE_RANGE)
		return rule->kind == RULE_RANGE && rule->range.bits <= asked->range.bits &&
		       ip_is_in(&asked->range.first, &rule->range) &&
		       ip_is_v4(&asked->range.first) == ip_is_v4(&rule->range.first) &&
		       (!is_special || ip_range_is_special(&rule->range));
	return asked->name && rule->name &&
	       (streq(asked->name, rule->name) || egress_rule_has_name(rule, asked->name));
}

/* Several rules may share the ports among them. */
static bool covers_ports(const struct egress *egress, const struct egress_rule *asked,
			 struct port_range left)
{
	for (uint64_t before = 0; left.first != before && left.first <= left.last;) {
		before = left.first;
		for (size_t i = 0; i < egress->count; i++)
			if (has_port(&egress->rules[i], before) &&
			    covers_hosts(&egress->rules[i], asked))
				left.first = MAX(left.first,
						 MAX(egress->rules[i].ports.last, before) + 1);
	}
	return left.first > left.last;
}

bool egress_covers(const struct egress *egress, const struct egress_rule *asked)
{
	if (asked->ports.first)
		return covers_ports(egress, asked, asked->ports);
	return covers_ports(egress, asked, (struct port_range){ 80, 80 }) &&
	       covers_ports(egress, asked, (struct port_range){ 443, 443 });
}
