#include "common/net/ip.h"

#include <arpa/inet.h>

#include "common/base/units.h"

static const struct ip_range all_v4 = { { { [10] = 0xff, 0xff } }, 96 };

bool ip_parse(const char *text, struct ip *ip)
{
	*ip = all_v4.first;
	return inet_pton(AF_INET, text, ip->bytes + IP_V4_AT) == 1 ||
	       inet_pton(AF_INET6, text, ip->bytes) == 1;
}

bool ip_is_in(const struct ip *ip, const struct ip_range *range)
{
	struct ip first = *ip;

	for (uint64_t at = range->bits; at < 8 * sizeof(first.bytes); at++)
		first.bytes[at / 8] &= (uint8_t) ~(0x80 >> at % 8);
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
		range->bits += all_v4.bits;
	return range->bits <= 128 && ip_is_in(&range->first, range);
}

bool ip_is_v4(const struct ip *ip)
{
	return ip_is_in(ip, &all_v4);
}

struct ip_text ip_format(const struct ip *ip)
{
	struct ip_text out = { "" };

	inet_ntop(ip_is_v4(ip) ? AF_INET : AF_INET6, ip->bytes + (ip_is_v4(ip) ? IP_V4_AT : 0),
		  out.text, sizeof(out.text));
	return out;
}

struct address ip_to_address(const struct ip *ip, uint64_t port)
{
	struct address address = { 0 };

	if (ip_is_v4(ip)) {
		address.v4 = (struct sockaddr_in){ AF_INET, htons((uint16_t)port) };
		memcpy(&address.v4.sin_addr, ip->bytes + IP_V4_AT, 4);
	} else {
		address.v6 = (struct sockaddr_in6){ AF_INET6, htons((uint16_t)port) };
		memcpy(&address.v6.sin6_addr, ip->bytes, sizeof(ip->bytes));
	}
	address.size = ip_is_v4(ip) ? sizeof(address.v4) : sizeof(address.v6);
	return address;
}

struct ip ip_of_address(const struct sockaddr *address)
{
	struct ip ip = all_v4.first;

	if (address->sa_family == AF_INET)
		memcpy(ip.bytes + IP_V4_AT, &((const struct sockaddr_in *)address)->sin_addr, 4);
	else
		memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(ip));
	return ip;
}
