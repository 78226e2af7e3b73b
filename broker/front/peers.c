#include "broker/front/peers.h"

#include <stdalign.h>
#include <sys/socket.h>

#include "broker/front/listeners.h"
#include "broker/tenant/credential.h"
#include "common/base/peer.h"

/* The kernel's limit for one message. With less room it would close the rest without our care. */
#define PASSED_FDS_MAX 253

static int read_peer(int fd, struct identity *identity)
{
	static uint32_t groups[1 + NGROUPS_MAX];
	socklen_t groups_size = sizeof(groups) - sizeof(*groups);
	struct ucred peer;
	socklen_t size = sizeof(peer);
	int family = listeners_family_of(fd);

	if (family == AF_UNSPEC)
		return -1;
	/* A server with tenants may have a proxy in front, whose account would stand for anyone. */
	if (family != AF_UNIX) {
		*identity = (struct identity){ .is_local = true, .gid = NO_ID, .group = NO_ID };
		return broker.policy->is_keyless ? peer_of_connection(fd, &identity->uid) : -1;
	}
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &groups_size) < 0)
		return -1;
	groups[0] = peer.gid;
	*identity = (struct identity){
		.is_local = true,
		.uid = peer.uid,
		.gid = peer.gid,
		.group = decide_group(broker.policy,
				      (struct ids){ groups, 1 + groups_size / sizeof(*groups) }),
	};
	return 0;
}

int peers_answer(int desk)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(PASSED_FDS_MAX * sizeof(int))];
	struct msghdr request = { .msg_iov = &(struct iovec){ (char[1]){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(desk, &request, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (got < 0)
		return errno == EAGAIN ? 0 : -1;

	const struct cmsghdr *header = CMSG_FIRSTHDR(&request);
	size_t count = header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS
			       ? (header->cmsg_len - CMSG_LEN(0)) / sizeof(int)
			       : 0;
	struct credential credential = { 0 };
	char pass[KEY_MAX + 1] = "";

	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + i * sizeof(fd), sizeof(fd));
		if (count == 1 && read_peer(fd, &credential.identity) == 0)
			credential_seal(&credential, pass);
		/* The last close of a lingering socket blocks. */
		setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0 }, sizeof(struct linger));
		close(fd);
	}
	return got > 0 && send(desk, pass, strlen(pass) + 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 ? 0
											      : -1;
}
