#include "broker/front/supervisor.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/audit/audit.h"
#include "broker/broker.h"
#include "broker/front/listeners.h"
#include "broker/front/peers.h"
#include "broker/front/requests.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/window.h"

/* A supervisor that lets more than every window pile up has returned credit for unread bytes. */
#define QUEUE_MAX (HOST_JOBS_MAX * (WINDOW_SIZE + 16 * KIB) + 64 * MIB)

/* It may be hostile, so it gets only so much of our log. */
#define LOG_MAX (64 * KIB)

/* A little longer than the supervisor gives its clients to read their last answers. */
#define FAREWELL_MS 6000

static struct {
	pid_t pid;
	uint64_t started_ms;
	int log_fd, desk_fd;
	size_t logged;
	struct event *log_event, *desk_event, *restart_timer;
} supervisor = { .log_fd = -1, .desk_fd = -1 };

static void close_desk(void)
{
	event_release(supervisor.desk_event);
	supervisor.desk_event = NULL;
	fd_close(&supervisor.desk_fd);
}

static void on_desk(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	if (peers_answer(fd) < 0)
		close_desk();
}

static void on_log(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	char text[2048];
	ssize_t size;

	while (supervisor.logged < LOG_MAX && (size = read(fd, text, sizeof(text) - 1)) != 0) {
		if (size < 0)
			return;
		supervisor.logged += (size_t)size;
		text[size] = '\0';
		for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
			if (*line)
				log_line("supervisor: %s", after_prefix(line, "cordon: ") ?: line);
	}
	event_del(supervisor.log_event);
}

/* Returns its wait status. */
static int end_process(void)
{
	int status = 0;

	link_free(broker.supervisor);
	broker.supervisor = NULL;
	if (supervisor.pid > 0) {
		kill(supervisor.pid, SIGKILL);
		waitpid(supervisor.pid, &status, 0);
	}
	supervisor.pid = 0;
	close_desk();
	if (supervisor.log_event)
		on_log(supervisor.log_fd, 0, NULL);
	event_release(supervisor.log_event);
	supervisor.log_event = NULL;
	fd_close(&supervisor.log_fd);
	return status;
}

static void on_restart(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	struct error err;

	if (supervisor_start(&err) == 0)
		return;
	log_line("%s", err.message);
	end_process();
	timer_set(supervisor.restart_timer, SECOND_MS);
}

static void on_failure(void *owner UNUSED, const struct error *err)
{
	int status = end_process();

	requests_forget_all();
	if (broker.is_stopping)
		return;
	/* If one has worked before, the trouble may pass, and the sandboxes are worth keeping. */
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_REFUSED &&
	    !host_account.counters[COUNTER_RESTARTS]) {
		log_line("the supervisor could not start");
		broker_stop(broker.failure_status);
		return;
	}
	host_account.counters[COUNTER_RESTARTS]++;
	audit_server("supervisor_restart");
	log_line("restarting the supervisor: %s", err->errnum != EPIPE ? err->message
						  : WIFSIGNALED(status)
							  ? strsignal(WTERMSIG(status))
							  : "it exited");
	timer_set(supervisor.restart_timer,
		  now_ms() - supervisor.started_ms < SECOND_MS ? SECOND_MS : 0);
}

static struct slice sandbox_ports(const struct policy *policy)
{
	static uint8_t bits[PORT_BITMAP_SIZE];

	memset(bits, 0, sizeof(bits));
	for (size_t i = 0; i < policy->profile_count; i++) {
		const struct port_range *range = &policy->profiles[i].ports;

		for (uint64_t port = range->first; port && port <= range->last; port++)
			bits[port / 8] |=
				(uint8_t)(!policy_reserves_port(policy, port) << port % 8);
	}
	return (struct slice){ bits, sizeof(bits) };
}

static struct msg configuration_of(const struct policy *policy)
{
	return (struct msg){ .type = MSG_CONFIGURE,
			     .configuration = { .origins = policy->origins,
						.sandbox_ports = sandbox_ports(policy),
						.api_prefix = policy->api_prefix,
						.has_tools_route = policy->has_tools_route,
						.is_draining = broker.is_draining,
						.certificate = policy->tls.certificate,
						.private_key = policy->tls.key } };
}

void supervisor_configure(void)
{
	link_send(broker.supervisor, (struct msg[]){ configuration_of(broker.policy) });
}

/* supervisor/main.c names its arguments and descriptors. */
static pid_t spawn(int log, int channel, int desk, struct error *err)
{
	const struct policy *policy = broker.policy;
	char path[PATH_MAX], uid[32], count[32];
	const char *argv[] = { "cordon-supervisor",
			       uid,
			       count,
			       policy->is_keyless ? "keyless" : "keyed",
			       policy->tls.key_path ? "tls" : "plain",
			       NULL };
	int fds[5 + LISTENERS_MAX] = { -1, -1, log, channel, desk };

	snprintf(uid, sizeof(uid), "%" PRIu64, policy->uid_range.first);
	snprintf(count, sizeof(count), "%zu", listeners.count);
	memcpy(&fds[5], listeners.fds, listeners.count * sizeof(*fds));
	if (process_sibling(argv[0], path, err) < 0)
		return -1;
	return process_spawn(path, argv, (const char *[]){ NULL }, fds, 5 + listeners.count, err);
}

int supervisor_start(struct error *err)
{
	static const struct link_handler handler = { requests_receive, on_failure };
	int log[2] = { -1, -1 }, channel[2] = { -1, -1 }, desk[2] = { -1, -1 };
	bool has_all = pipe2(log, O_CLOEXEC | O_NONBLOCK) == 0 &&
		       socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, desk) == 0 &&
		       socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) == 0;
	AUTO_FD int their_log = log[1];
	AUTO_FD int their_channel = channel[1];
	AUTO_FD int their_desk = desk[1];

	supervisor.log_fd = log[0];
	supervisor.desk_fd = desk[0];
	if (!has_all)
		return error_sys(err, "start the supervisor");
	broker.supervisor = link_new(broker.loop, channel[0], QUEUE_MAX, &handler, NULL);
	supervisor.log_event = event_watch(broker.loop, log[0], on_log, NULL);
	supervisor.desk_event = event_watch(broker.loop, desk[0], on_desk, NULL);
	if (!supervisor.restart_timer)
		supervisor.restart_timer = evtimer_new(broker.loop, on_restart, NULL);
	if (!broker.supervisor || !supervisor.log_event || !supervisor.desk_event ||
	    !supervisor.restart_timer)
		return error_no_memory(err);
	supervisor_configure();
	supervisor.logged = 0;
	supervisor.started_ms = now_ms();
	supervisor.pid = spawn(their_log, their_channel, their_desk, err);
	return supervisor.pid < 0 ? -1 : 0;
}

void supervisor_stop(void)
{
	close_desk();
	link_flush(broker.supervisor, FAREWELL_MS);
	/* It leaves when its channel closes, and its log hangs up when it has left. */
	link_free(broker.supervisor);
	broker.supervisor = NULL;
	if (supervisor.pid > 0)
		poll(&(struct pollfd){ .fd = supervisor.log_fd }, 1, FAREWELL_MS);
	end_process();
	event_release(supervisor.restart_timer);
}
