/* docker_run, docker_stop, docker_start and docker_rm. */
#include <netinet/in.h>
#include <poll.h>

#include "common/base/log.h"
#include "runner/deploy/bindings.h"

static bool is_taken(unsigned long port, bool is_udp)
{
	const struct sockaddr_in address = { AF_INET, htons((uint16_t)port) };
	AUTO_FD int fd = socket(AF_INET, (is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ !is_udp }, sizeof(int));
	return bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 &&
	       errno == EADDRINUSE;
}

/* Given only the container's, Docker chooses the VM's port. */
static void add_ports(struct command *run, const struct tool_call *call)
{
	size_t at = 0;
	char *rest;

	for (const char *each; (each = call_next(call, "ports", &at));) {
		unsigned long wanted = strtoul(each, &rest, 10);

		if (*each)
			command_add(run,
				    text_make("--publish=%s",
					      *rest == ':' && is_taken(wanted, strstr(rest, "/udp"))
						      ? rest + 1
						      : each));
	}
}

static bool stays_up(const struct tool_call *call, const char *id)
{
	poll(NULL, 0, SETTLING_MS);

	const struct command *state =
		command_do(call,
			   "docker container inspect "
			   "--format={{.State.Status}},{{.RestartCount}},{{.State.ExitCode}} --",
			   id);

	if (streq(state->output, "running,0,0"))
		return true;
	if (state->status != 0)
		say("It has ended already, and `rm` has removed it with its log.");
	else if (after_prefix(state->output, "exited"))
		say("It has exited with code %s. The end of its log:",
		    strrchr(state->output, ',') + 1);
	else
		say("It has exited, and is being restarted until it is stopped. The end of its "
		    "log:");
	if (state->status == 0)
		say_output(command_do(call, "docker logs --tail=40 --", id));
	return streq(state->output, "exited,0,0");
}

/* A pull's progress comes before the id, and a warning may. */
static const char *last_line(const char *text)
{
	return strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
}

bool deploy_start_container(const struct tool_call *call)
{
	bool detaches = call_number(call, "detach"), removes = call_number(call, "rm");
	struct command *run = command_new(call, "docker run --quiet --label=cordon.deploy=true",
					  detaches ? "--detach=true" : "--detach=false");

	command_add(run, removes ? "--rm=true" : "--rm=false");
	if (detaches && !removes && !*call_text(call, "restart"))
		command_add(run, "--restart=unless-stopped");
	command_add_each(run, "--restart=", "restart");
	command_add_each(run, "--name=", "name");
	command_add_each(run, "--env=", "env");
	command_add_each(run, "--memory=", "memory");
	command_add_each(run, "--volume=", "volumes");
	command_add_each(run, "--network=", "network");
	command_add_each(run, "--workdir=", "workdir");
	add_ports(run, call);
	command_add(run, "--");
	command_add(run, call_text(call, "image"));
	command_add_words(run, "command");
	command_run(run);
	if (run->status < 0 || run->status == EXIT_REFUSED || (detaches && run->status))
		return say_output(run);
	if (!detaches) {
		say_output(run);
		say("[exit code: %d]", run->status);
		return true;
	}
	say("Started container %.12s.", last_line(run->output));

	bool is_up = stays_up(call, last_line(run->output));

	bindings_report(call, "");
	return is_up;
}

bool deploy_change_container(const struct tool_call *call)
{
	static const char *const verbs[TOOL_COUNT][2] = {
		[TOOL_DOCKER_STOP] = { "docker stop --time=10 --", "Stopped" },
		[TOOL_DOCKER_START] = { "docker start --", "Started" },
		[TOOL_DOCKER_RM] = { "docker rm --force --volumes --", "Removed" },
	};
	const char *id = call_text(call, "id"), *before = bindings_read(call);
	const struct command *change = command_do(call, verbs[call->tool][0], id);

	/* With --force, removing nothing is a success that only says so. */
	if (change->status != 0 || after_prefix(change->output, "Error")) {
		say_output(change);
		return false;
	}
	say("%s %s.", verbs[call->tool][1], id);

	bool is_well = call->tool != TOOL_DOCKER_START || stays_up(call, id);

	bindings_report(call, before);
	return is_well;
}
