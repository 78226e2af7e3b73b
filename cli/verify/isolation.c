/* The checks of a job's rights, and of what it can reach. cli/probe/ makes the attempts. */
#include <arpa/inet.h>

#include "cli/verify/probing.h"

void check_user(struct verification *run)
{
	probing_try(run, AS_IT_IS, json_pack("[s]", "user"));
}

void check_capabilities(struct verification *run)
{
	probing_try(run, AS_IT_IS, json_pack("[s]", "capabilities"));
}

void check_seccomp(struct verification *run)
{
	probing_try(run, AS_IT_IS, json_pack("[s]", "seccomp"));
}

void check_root(struct verification *run)
{
	probing_try(run, AS_IT_IS, json_pack("[s]", "root"));
}

/* It is called once from here, since one that nobody can reach would prove nothing. */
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

void check_network(struct verification *run)
{
	uint16_t port = 0;

	probing_try(run, AS_IT_IS, json_pack("[s]", "interfaces"));
	if (!run->broker) {
		report_add(&run->report, UNTRIED,
			   "a client cannot listen on the server's loopback");
		return;
	}

	AUTO_FD int listener = open_listener(&port);

	if (listener < 0)
		report_add(&run->report, UNTRIED, "cannot listen on this host's loopback: %s",
			   strerror(errno));
	else
		probing_try(run, AS_IT_IS, json_pack("[so]", "listener", json_sprintf("%u", port)));
}

void check_environment(struct verification *run)
{
	if (run->broker)
		probing_try(run, AS_IT_IS,
			    json_pack("[sss]", "environment", PLANTED_NAME, getenv(PLANTED_NAME)));
	else
		report_add(&run->report, UNTRIED,
			   "a client cannot plant a variable in the server's environment");
}
