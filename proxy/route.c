#include "proxy/route.h"

#include <linux/rtnetlink.h>

#include "common/base/util.h"

/* The routing table and not the list of addresses, which leaves out whole ranges that are local. */
static bool is_routed_here(const struct ip *ip)
{
	size_t size = ip_is_v4(ip) ? 4 : sizeof(ip->bytes);
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr attribute;
		uint8_t address[sizeof(ip->bytes)];
	} question = {
		{ (uint32_t)(sizeof(question) - sizeof(ip->bytes) + size), RTM_GETROUTE,
		  NLM_F_REQUEST },
		{ ip_is_v4(ip) ? AF_INET : AF_INET6, (uint8_t)(8 * size) },
		{ (uint16_t)RTA_LENGTH(size), RTA_DST },
	};
	struct {
		struct nlmsghdr header;
		union {
			struct rtmsg route;
			struct nlmsgerr failure;
		};
	} answer;
	AUTO_FD int kernel =
		socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);

	memcpy(question.address, ip->bytes + sizeof(ip->bytes) - size, size);
	if (kernel < 0 || write(kernel, &question, question.header.nlmsg_len) < 0 ||
	    read(kernel, &answer, sizeof(answer)) != sizeof(answer))
		return true;
	/* With no route there may still be an upstream proxy. */
	if (answer.header.nlmsg_type == NLMSG_ERROR)
		return answer.failure.error != -ENETUNREACH &&
		       answer.failure.error != -EHOSTUNREACH;
	return answer.route.rtm_type != RTN_UNICAST;
}

bool route_is_local(const struct ip *ip)
{
	const struct ip meant = ip_translate(ip);

	return is_routed_here(ip) ||
	       (memcmp(meant.bytes, ip->bytes, sizeof(meant.bytes)) != 0 && is_routed_here(&meant));
}
