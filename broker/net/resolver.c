#include "broker/net/resolver.h"

#include <netdb.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/base/process.h"
#include "common/wire/message.h"

#define NOBODY 65534

/* So that one ends even if the broker is killed. */
#define RESOLVER_TIMEOUT_S 60

struct answer {
	int failure; /* getaddrinfo()'s */
	uint32_t count;
	struct ip found[ADDRESSES_MAX];
};

/* The name goes on the socket, since any user can read a process's arguments. */
int lookup_start(struct lookup *lookup, const char *name, struct error *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
		return error_sys(err, "look up %s", name);

	AUTO_FD int ours = pair[0];
	AUTO_FD int theirs = pair[1];
	pid_t pid = write(ours, name, strlen(name)) < 0
			    ? error_sys(err, "look up %s", name)
			    : process_spawn("/proc/self/exe",
					    (const char *[]){ "cordon-broker", "--resolve", NULL },
					    (const char *[]){ NULL },
					    (const int[]){ theirs, -1, -1 }, 3, err);

	if (pid < 0)
		return -1;
	*lookup = (struct lookup){ pid, fd_take(&ours) };
	return 0;
}

ssize_t lookup_read(const struct lookup *lookup, struct ip found[static ADDRESSES_MAX],
		    struct error *err)
{
	struct answer answer;

	if (read(lookup->fd, &answer, sizeof(answer)) != sizeof(answer) ||
	    answer.count > ADDRESSES_MAX)
		return error_set(err, ERR_UNAVAILABLE, "the resolver failed");
	if (!answer.count)
		return error_set(err, ERR_UNAVAILABLE, "%s",
				 gai_strerror(answer.failure ?: EAI_NODATA));
	memcpy(found, answer.found, sizeof(answer.found));
	return answer.count;
}

void lookup_end(struct lookup *lookup)
{
	if (!lookup->pid)
		return;
	kill(lookup->pid, SIGKILL);
	waitpid(lookup->pid, NULL, 0);
	fd_close(&lookup->fd);
	lookup->pid = 0;
}

int resolver_main(struct error *err)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	char name[HOST_NAME_LENGTH_MAX + 1] = "";
	struct addrinfo *all = NULL;
	struct answer answer = { 0 };

	alarm(RESOLVER_TIMEOUT_S);
	prctl(PR_SET_NAME, "cordon-resolver");
	if (geteuid() == 0 && process_become(NOBODY, NOBODY, err) < 0)
		return -1;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    read(STDIN_FILENO, name, sizeof(name) - 1) < 0)
		return error_sys(err, "start the resolver");
	answer.failure = getaddrinfo(name, NULL, &hints, &all);
	for (const struct addrinfo *one = all; one && answer.count < ADDRESSES_MAX;
	     one = one->ai_next)
		answer.found[answer.count++] = ip_of_address(one->ai_addr);
	if (all)
		freeaddrinfo(all);
	return write(STDIN_FILENO, &answer, sizeof(answer)) < 0 ? error_sys(err, "answer") : 0;
}
