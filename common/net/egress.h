/* Where a profile's jobs may connect to. These are pure: nothing here resolves or connects. */
#pragma once

#include "common/net/ip.h"
#include "common/wire/message.h"

struct port_range {
	uint64_t first, last; /* 0 and 0 for none */
};

struct egress_rule {
	enum {
		RULE_PUBLIC,
		RULE_NAME,
		RULE_DOMAIN,
		RULE_RANGE
	} kind;
	const char *text, *name; /* a domain's name starts with its dot */
	struct ip_range range;
	struct port_range ports; /* none stands for the web's two */
};

struct egress {
	struct egress_rule *rules;
	size_t count;
};

bool port_range_parse(const char *text, struct port_range *range);

/* `rule` must be zero. It borrows the text. */
int egress_parse_rule(const char *text, struct egress_rule *rule, struct arena *arena,
		      struct error *err);

/* A host that a sandbox asks for. */
struct destination {
	char host[HOST_NAME_LENGTH_MAX + 1]; /* in lower case, with no final dot */
	uint64_t port;
	bool is_literal;
	struct ip ip; /* if so */
};

int destination_parse(const char *host, uint64_t port, struct destination *destination,
		      struct error *err);

/* HOST:PORT, as a rule has it. */
struct destination_text {
	char text[HOST_NAME_LENGTH_MAX + sizeof("[]:65535")];
};

struct destination_text destination_format(const char *host, uint64_t port);

bool egress_rule_has_name(const struct egress_rule *rule, const char *host);

/* Whether a rule has the name. `public` allows a name to be looked up without listing it. */
bool egress_lists_name(const struct egress *egress, const struct destination *destination);
/* Whether it is left to an upstream proxy to look the name up. */
bool egress_leaves_unresolved(const struct egress *egress, const struct egress_proxy *upstream,
			      const struct destination *destination);

bool egress_may_look_up(const struct egress *egress, const struct destination *destination);

/*
 * The ports on which the name may be tried, by `egress` and by `own` unless that is NULL. Each
 * range is two numbers of 16 bits, big-endian. If there are too many, the last takes in the rest.
 */
struct slice egress_ports_of(const struct egress *egress, const struct egress *own,
			     const char *host,
			     uint8_t room[static PORT_RANGES_MAX * sizeof(uint32_t)]);
void port_ranges_unpack(struct slice packed, struct port_range ranges[static PORT_RANGES_MAX]);

/* For a literal, or an address that the name resolved to. `is_ours` if this host has it. */
bool egress_allows(const struct egress *egress, const struct destination *destination,
		   const struct ip *ip, bool is_ours);

/* Whether the rules allow all that `asked` does. */
bool egress_covers(const struct egress *egress, const struct egress_rule *asked);

static inline bool port_range_has(struct port_range range, uint64_t port)
{
	return port && port >= range.first && port <= range.last;
}
