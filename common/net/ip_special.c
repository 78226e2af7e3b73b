/* The part of ip.h that knows which addresses are not the public internet's. */
#include "common/net/ip.h"

/* clang-format off */
#define V4(a, b, c, d, bits) { { { [10] = 0xff, 0xff, a, b, c, d } }, 96 + (bits) }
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

struct ip ip_translate(const struct ip *ip)
{
	struct ip meant = *ip;

	if (ip_is_in(ip, &nat64))
		memcpy(meant.bytes, all_v4.first.bytes, IP_V4_AT);
	return meant;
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
	struct ip last = range->first;

	for (uint64_t at = range->bits; at < 8 * sizeof(last.bytes); at++)
		last.bytes[at / 8] |= (uint8_t)(0x80 >> at % 8);
	if (!ip_is_v4(&range->first))
		return range->bits >= (ip_is_in(&range->first, &unique_local) ? 7 : 10) &&
		       !ip_is_in(&all_v4.first, range) && !ip_is_in(&nat64.first, range) &&
		       ip_is_special(&range->first) && ip_is_special(&last);
	for (size_t i = 0; i < COUNT(special); i++)
		if (ip_is_in(&range->first, &special[i]) && ip_is_in(&last, &special[i]))
			return true;
	return false;
}
