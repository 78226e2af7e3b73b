/*
 * A proxy whose resolver reads the answer out of the name, as in 127_0_0_2.x--1.test for 127.0.0.2
 * and ::1, or api.host3.test for 127.0.0.3, and which can open no connection beyond the loopback,
 * whatever goes wrong. The labels `slow` and `slower` hold a lookup until a byte comes from the
 * FIFO so named beside the program.
 */
#include <netdb.h>
#include <stdio.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/net/ip.h"
#include "tests/tools/beside.h"

__typeof__(getaddrinfo) __wrap_getaddrinfo, __real_getaddrinfo;
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size);
int __real_connect(int fd, const struct sockaddr *address, socklen_t size);

static void pass_gate(const char *name)
{
	AUTO_FD int gate = open_beside_executable(name);

	if (read(gate, &(char){ 0 }, 1) != 1)
		abort();
}

int __wrap_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found)
{
	const struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST,
					  .ai_socktype = hints->ai_socktype };
	char labels[256];
	struct addrinfo **last = found;

	snprintf(labels, sizeof(labels), "%s", name);
	*found = NULL;
	for (char *rest = labels, *label; (label = strsep(&rest, "."));) {
		if (streq(label, "slow") || streq(label, "slower"))
			pass_gate(label);
		if (after_prefix(label, "host") &&
		    __real_getaddrinfo(FORMAT("127.0.0.%s", label + strlen("host")), service,
				       &numeric, last) == 0)
			last = &(*last)->ai_next;
		for (char *at = label; *at; at++)
			*at = (char)(*at == '_' ? '.' : *at == '-' ? ':' : *at);
		if (__real_getaddrinfo(label + (*label == 'x'), service, &numeric, last) == 0)
			last = &(*last)->ai_next;
	}
	return *found ? 0 : EAI_NONAME;
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size)
{
	struct address copy = { 0 };

	memcpy(&copy, address, MIN(size, sizeof(copy.local)));
	if (address_is_local(&copy))
		return __real_connect(fd, address, size);
	errno = ENETUNREACH;
	return -1;
}
