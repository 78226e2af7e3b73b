/* The checks of what a job can reach. cli/probe/ makes the attempts. */
#include <arpa/inet.h>

#include "cli/verify/checks.h"

/* We connect to it once ourselves, since a listener that nobody can reach would prove nothing. */
static int open_listener(uint16_t *port)
{
	AUTO_FD int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	AUTO_FD int control = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *any = (struct sockaddr *)&address;
	socklen_t size = sizeof(address);

	if (listener < 0 || control < 0 || bind(listener, any, size) < 0 ||
	    listen(listener, 8) < 0 || getsockname(listener, any, &size) < 0 ||
	    connect(control, any, size) < 0)
		return -1;
	*port = ntohs(address.sin_port);
	return fd_take(&listener);
}

void check_listener(struct verification *run)
{
	uint16_t port = 0;
	AUTO_FD int listener = open_listener(&port);

	if (listener < 0)
		report_add(&run->report, UNTRIED, "cannot listen on this host's loopback: %s",
			   strerror(errno));
	else
		probing_try(run, AS_IT_IS, json_pack("[so]", "listener", json_sprintf("%u", port)));
}

void check_environment(struct verification *run)
{
	probing_try(run, AS_IT_IS,
		    json_pack("[sss]", "environment", PLANTED_NAME, getenv(PLANTED_NAME)));
}
