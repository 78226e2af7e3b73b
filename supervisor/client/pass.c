#include "supervisor/client/pass.h"

#include <stdalign.h>
#include <sys/socket.h>

static int desk = -1;

void pass_init(int desk_fd)
{
	desk = desk_fd;
}

void pass_fetch(int connection_fd, char pass[static KEY_MAX + 1])
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(connection_fd))] = { 0 };
	struct msghdr request = { .msg_iov = &(struct iovec){ (char[]){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t size = 0;

	*CMSG_FIRSTHDR(&request) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(connection_fd)),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(CMSG_FIRSTHDR(&request)), &connection_fd, sizeof(connection_fd));
	if (sendmsg(desk, &request, MSG_NOSIGNAL) == 1)
		size = read(desk, pass, KEY_MAX);
	/* An answer that came late would be taken for the next client's. */
	if (size < 0)
		fd_close(&desk);
	pass[MAX(size, 0)] = '\0';
}
