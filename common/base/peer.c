#include "common/base/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#define LOOPBACK_INDEX 1

static int kernel = -1;

int peer_init(void)
{
	if (kernel < 0)
		kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK,
				NETLINK_SOCK_DIAG);
	return kernel < 0 ? -1 : 0;
}

static void split(const struct sockaddr *address, __be32 ip[static 4], __be16 *port)
{
	const struct sockaddr_in *v4 = (const void *)address;
	const struct sockaddr_in6 *v6 = (const void *)address;

	if (address->sa_family == AF_INET6) {
		memcpy(ip, &v6->sin6_addr, sizeof(v6->sin6_addr));
		*port = v6->sin6_port;
	} else {
		*ip = v4->sin_addr.s_addr;
		*port = v4->sin_port;
	}
}

static int ask_kernel(int fd, uint8_t protocol, const struct sockaddr *theirs, uint32_t *uid)
{
	struct sockaddr_in6 ours = { 0 }; /* the larger of the two kinds */
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 about;
	} question = {
		{ sizeof(question), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
		{ .sdiag_family = (uint8_t)theirs->sa_family,
		  .sdiag_protocol = protocol,
		  .id.idiag_if = LOOPBACK_INDEX, /* for a socket that is bound to it */
		  .id.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
	};
	struct {
		struct nlmsghdr header;
		union {
			struct inet_diag_msg found;
			struct nlmsgerr failure;
		};
	} answer = { 0 };
	struct inet_diag_sockid *id = &question.about.id;
	bool is_tcp = protocol == IPPROTO_TCP;

	if (peer_init() < 0 ||
	    getsockname(fd, (struct sockaddr *)&ours, &(socklen_t){ sizeof(ours) }) < 0)
		return -1;
	/* The socket that we seek is the source in TCP's question, and the destination in UDP's. */
	split(is_tcp ? theirs : (struct sockaddr *)&ours, id->idiag_src, &id->idiag_sport);
	split(is_tcp ? (struct sockaddr *)&ours : theirs, id->idiag_dst, &id->idiag_dport);
	if (write(kernel, &question, sizeof(question)) < 0 ||
	    read(kernel, &answer, sizeof(answer)) < 0)
		return -1;
	errno = answer.header.nlmsg_type == NLMSG_ERROR ? -answer.failure.error : ENOENT;
	/*
	 * What a closed socket leaves has no inode, and is reported as root's. With no such
	 * connection, the kernel gives whatever listens on that port.
	 */
	if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || !answer.found.idiag_inode ||
	    answer.found.idiag_state == TCP_LISTEN)
		return -1;
	*uid = answer.found.idiag_uid;
	return 0;
}

int peer_of_connection(int fd, uint32_t *uid)
{
	struct sockaddr_in6 theirs = { 0 };

	if (getpeername(fd, (struct sockaddr *)&theirs, &(socklen_t){ sizeof(theirs) }) < 0)
		return -1;
	return ask_kernel(fd, IPPROTO_TCP, (struct sockaddr *)&theirs, uid);
}

int peer_of_datagram(int fd, const struct sockaddr *sender, uint32_t *uid)
{
	return ask_kernel(fd, IPPROTO_UDP, sender, uid);
}

uint32_t peer_starter(void)
{
	const char *sudoer = geteuid() == 0 ? getenv("SUDO_UID") : NULL;

	return sudoer ? (uint32_t)strtoul(sudoer, NULL, 10) : geteuid();
}
