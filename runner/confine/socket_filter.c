#include "runner/confine/socket_filter.h"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "runner/confine/delegate.h"
#include "runner/confine/listeners.h"

#define LOOPBACK "lo"

static bool is_tcp_only;

static int make_socket(int family, int type, int protocol)
{
	int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
	bool is_tcp = kind == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
	bool is_udp = kind == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);

	if (family != AF_INET && is_tcp_only) {
		errno = EAFNOSUPPORT;
		return -1;
	}
	if (!is_tcp && (!is_udp || is_tcp_only)) {
		errno = EPROTONOSUPPORT;
		return -1;
	}

	AUTO_FD int fd = socket(family, type | SOCK_CLOEXEC, protocol);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, LOOPBACK, sizeof(LOOPBACK)) < 0)
		return -1;
	return fd_take(&fd);
}

/* The call itself is never let through, so a job gains nothing by changing its arguments. */
static void answer(int listener, const struct seccomp_notif *call)
{
	if (call->data.nr != SYS_socket) {
		delegate_answer(listener, call);
		return;
	}

	int type = (int)call->data.args[1];
	AUTO_FD int fd = make_socket((int)call->data.args[0], type, (int)call->data.args[2]);
	struct seccomp_notif_addfd addition = { .id = call->id,
						.flags = SECCOMP_ADDFD_FLAG_SEND,
						.srcfd = (uint32_t)fd,
						.newfd_flags =
							type & SOCK_CLOEXEC ? O_CLOEXEC : 0 };

	if (fd < 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition) < 0)
		listeners_reply(listener, call, errno, 0);
}

static bool is_bound_to_loopback(void)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char device[IF_NAMESIZE] = "";

	return fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0) < 0 &&
	       getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device,
			  &(socklen_t){ sizeof(device) }) == 0 &&
	       streq(device, LOOPBACK);
}

bool socket_filter_start(bool allows_only_tcp)
{
	static const struct delegation sockets = { &socket_program, answer, is_bound_to_loopback };

	is_tcp_only = allows_only_tcp;
	return listeners_start(&sockets);
}
