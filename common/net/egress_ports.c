/* The part of egress.h that tells a runner on which ports a name may be tried. */
#include "common/net/egress.h"

#define WORD_BITS 64
#define WORDS ((UINT16_MAX + 1) / WORD_BITS)

static void add_range(uint64_t *set, uint64_t first, uint64_t last)
{
	for (uint64_t word = first / WORD_BITS; word <= last / WORD_BITS; word++)
		set[word] |=
			(word == first / WORD_BITS ? UINT64_MAX << first % WORD_BITS : UINT64_MAX) &
			(word == last / WORD_BITS ? UINT64_MAX >> (WORD_BITS - 1 - last % WORD_BITS)
						  : UINT64_MAX);
}

static void add_ports(uint64_t *set, const struct egress *egress, const char *host)
{
	for (const struct egress_rule *rule = egress->rules; rule < egress->rules + egress->count;
	     rule++) {
		if (rule->kind != RULE_PUBLIC && !egress_rule_has_name(rule, host))
			continue;
		add_range(set, rule->ports.first ?: 80, rule->ports.last ?: 80);
		add_range(set, rule->ports.first ?: 443, rule->ports.last ?: 443);
	}
}

/* The next port from there on that is in the set, or is not; past the last if there is none. */
static uint64_t find(const uint64_t *set, uint64_t port, bool is_in)
{
	while (port <= UINT16_MAX && (bool)(set[port / WORD_BITS] >> port % WORD_BITS & 1) != is_in)
		port += set[port / WORD_BITS] == (is_in ? 0 : UINT64_MAX)
				? WORD_BITS - port % WORD_BITS
				: 1;
	return port;
}

struct slice egress_ports_of(const struct egress *egress, const struct egress *own,
			     const char *host,
			     uint8_t room[static PORT_RANGES_MAX * sizeof(uint32_t)])
{
	uint64_t set[WORDS] = { 0 }, owns[WORDS] = { 0 };
	size_t count = 0;

	add_ports(set, egress, host);
	add_ports(owns, own ?: egress, host);
	for (size_t i = 0; i < WORDS; i++)
		set[i] &= owns[i];
	for (uint64_t first, end = 1;
	     count < PORT_RANGES_MAX && (first = find(set, end, true)) <= UINT16_MAX; count++) {
		end = count + 1 < PORT_RANGES_MAX ? find(set, first, false) : UINT16_MAX + 1;
		memcpy(room + count * sizeof(uint32_t),
		       (uint32_t[]){ htonl((uint32_t)(first << 16 | (end - 1))) },
		       sizeof(uint32_t));
	}
	return (struct slice){ room, count * sizeof(uint32_t) };
}

void port_ranges_unpack(struct slice packed, struct port_range ranges[static PORT_RANGES_MAX])
{
	for (size_t i = 0; i < PORT_RANGES_MAX; i++) {
		uint32_t both = 0;

		if (packed.size >= (i + 1) * sizeof(both))
			memcpy(&both, packed.bytes + i * sizeof(both), sizeof(both));
		ranges[i] = (struct port_range){ ntohl(both) >> 16, ntohl(both) & UINT16_MAX };
	}
}
