/* The checks of what a job can reach. cli/probe/ makes the attempts. */
#include <arpa/inet.h>

#include "cli/misc.h"
#include "cli/verify/checks.h"

/* We connect to it once ourselves, since a listener that nobody can reach would prove nothing. */
static int open_listener(uint16_t *port)
{
	AUTO_FD int listener = listen_on_loopback(port);
	AUTO_FD int control = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };

	if (listener < 0 || connect(control, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -1;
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
