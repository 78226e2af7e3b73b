#include "common/net/ip.h"

#include <arpa/inet.h>

#include "common/base/units.h"

#define V4_AT 12
#define V4_BITS_BEFORE (UINT64_C(8) * V4_AT)

/* clang-format off */
#define V4(a, b, c, d, bits) { { { [10] = 0xff, 0xff, a, b, c, d } }, V4_BITS_BEFORE + (bits) }
#define V6(a, b, bits) { { { (a) >> 8, (a) & 0xff, (b) >> 8, (b) & 0xff } }, bits }

static const struct ip_range all_v4 = V4(0, 0, 0, 0, 0), global_v6 = V6(0x2000, 0, 3);
static const struct ip_range nat64 = V6(0x64, 0xff9b, 96);

static const struct ip_range special[] = {
	V4(0, 0, 0, 0, 8),         /* this network; Linux takes 0.0.0.0 for itself */
	V4(10, 0, 0, 0, 8),        /* private */
	V4(100, 64, 0, 0, 10),     /* carriers' NAT, and some clouds' metadata */
	V4(127, 0, 0, 0, 8),       /* loopback */
	V4(168, 63, 129, 16, 32),  /* Azure's host */
	V4(169, 254, 0, 0, 16),    /* link-local, and most clouds' metadata */
	V4(172, 16, 0, 0, 12),     /* private */
	V4(192, 0, 0, 0, 24),      /* protocol assignments */
	V4(192, 0, 2, 0, 24),      /* documentation */
	V4(192, 88, 99, 0, 24),    /* 6to4 relays */
	V4(192, 168, 0, 0, 16),    /* private */
	V4(198, 18, 0, 0, 15),     /* benchmarks */
	V4(198, 51, 100, 0, 24),   /* documentation */
	V4(203, 0, 113, 0, 24),    /* documentation */
	V4(224, 0, 0, 0, 3),       /* multicast, reserved and broadcast */
	V6(0x2001, 0, 23),         /* protocol assignments, and Teredo */
	V6(0x2001, 0xdb8, 32),     /* documentation */
	V6(0x2002, 0, 16),         /* 6to4, which can hold any IPv4 address */
	V6(0x3fff, 0, 20),         /* documentation */
};
/* clang-format on */

static struct ip from_v4(const void *four_bytes)
{
	struct ip ip = all_v4.first;

	memcpy(ip.bytes + V4_AT, four_bytes, 4);
	return ip;
}

bool ip_parse(const char *text, struct ip *ip)
{
	*ip = all_v4.first;
	return inet_pton(AF_INET, text, ip->bytes + V4_AT) == 1 ||
	       inet_pton(AF_INET6, text, ip->bytes) == 1;
}

/* With every bit after the range's own cleared, or set. */
static struct ip end_of(const struct ip *ip, uint64_t bits, bool is_last)
{
	struct ip end = *ip;

	for (uint64_t at = bits; at < 8 * sizeof(end.bytes); at++) {
		uint8_t bit = (uint8_t)(0x80 >> at % 8);

		end.bytes[at / 8] =
			is_last ? end.bytes[at / 8] | bit : end.bytes[at / 8] & (uint8_t)~bit;
	}
	return end;
}

bool ip_is_in(const struct ip *ip, const struct ip_range *range)
{
	struct ip first = end_of(ip, range->bits, false);

	return memcmp(first.bytes, range->first.bytes, sizeof(first.bytes)) == 0;
}

bool ip_parse_range(const char *text, struct ip_range *range)
{
	const char *slash = strchr(text, '/');
	size_t length = strcspn(text, "/");
	char address[INET6_ADDRSTRLEN] = "";
	struct error unused;

	range->bits = 128;
	if (length >= sizeof(address) || !ip_parse(memcpy(address, text, length), &range->first) ||
	    (slash && quantity_parse(UNIT_COUNT, slash + 1, &range->bits, &unused) < 0))
		return false;
	if (slash && !strchr(address, ':'))
		range->bits += V4_BITS_BEFORE;
	return range->bits <= 128 && ip_is_in(&range->first, range);
}

bool ip_is_v4(const struct ip *ip)
{
	return ip_is_in(ip, &all_v4);
}

struct ip ip_translate(const struct ip *ip)
{
	return ip_is_in(ip, &nat64) ? from_v4(ip->bytes + V4_AT) : *ip;
}

bool ip_is_special(const struct ip *ip)
{
	const struct ip meant = ip_translate(ip);

	for (size_t i = 0; i < COUNT(special); i++)
		if (ip_is_in(&meant, &special[i]))
			return true;
	return !ip_is_v4(&meant) && !ip_is_in(&meant, &global_v6);
}

bool ip_range_is_special(const struct ip_range *range)
{
	static const struct ip_range unique_local = { { { 0xfc } }, 7 };
	struct ip last = end_of(&range->first, range->bits, true);

	if (!ip_is_v4(&range->first))
		return range->bits >= (ip_is_in(&range->first, &unique_local) ? 7 : 10) &&
		       !ip_is_in(&all_v4.first, range) && !ip_is_in(&nat64.first, range) &&
		       ip_is_special(&range->first) && ip_is_special(&last);
	for (size_t i = 0; i < COUNT(special); i++)
		if (ip_is_in(&range->first, &special[i]) && ip_is_in(&last, &special[i]))
			return true;
	return false;
}

struct ip_text ip_format(const struct ip *ip)
{
	struct ip_text out = { "" };

	inet_ntop(ip_is_v4(ip) ? AF_INET : AF_INET6, ip->bytes + (ip_is_v4(ip) ? V4_AT : 0),
		  out.text, sizeof(out.text));
	return out;
}

struct address ip_to_address(const struct ip *ip, uint64_t port)
{
	struct address address = { 0 };

	if (ip_is_v4(ip)) {
		address.v4 = (struct sockaddr_in){ AF_INET, htons((uint16_t)port) };
		memcpy(&address.v4.sin_addr, ip->bytes + V4_AT, 4);
	} else {
		address.v6 = (struct sockaddr_in6){ AF_INET6, htons((uint16_t)port) };
		memcpy(&address.v6.sin6_addr, ip->bytes, sizeof(ip->bytes));
	}
	address.size = ip_is_v4(ip) ? sizeof(address.v4) : sizeof(address.v6);
	return address;
}

struct ip ip_of_address(const struct sockaddr *address)
{
	struct ip ip;

	if (address->sa_family == AF_INET)
		return from_v4(&((const struct sockaddr_in *)address)->sin_addr);
	memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(ip.bytes));
	return ip;
}
