/* Addresses of both families as one type, and which of them are the public internet's. */
#pragma once

#include "common/net/address.h"

#define IP_V4_AT 12

/* IPv4 is held in its mapped form, so that ::ffff:10.0.0.1 cannot pass for anything else. */
struct ip {
	uint8_t bytes[16];
};

struct ip_range {
	struct ip first;
	uint64_t bits; /* of all 128 */
};

struct ip_text {
	char text[INET6_ADDRSTRLEN];
};

/* Only the usual forms, with no brackets and no zone. */
bool ip_parse(const char *text, struct ip *ip);

/* An address, or ADDRESS/BITS. */
bool ip_parse_range(const char *text, struct ip_range *range);

bool ip_is_v4(const struct ip *ip);
bool ip_is_in(const struct ip *ip, const struct ip_range *range);

/* The IPv4 address that a NAT64 one leads to. Any other comes back as it is. */
struct ip ip_translate(const struct ip *ip);

/* Loopback, private, link-local, or in any other way not a host on the internet. */
bool ip_is_special(const struct ip *ip);

/* Whether that is what the range is for, unlike 0.0.0.0/0, which merely has some in it. */
bool ip_range_is_special(const struct ip_range *range);

struct ip_text ip_format(const struct ip *ip);
struct address ip_to_address(const struct ip *ip, uint64_t port);
struct ip ip_of_address(const struct sockaddr *address);
