#include "broker/front/supervisor.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/broker.h"
#include "broker/front/listeners.h"
#include "broker/front/requests.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/window.h"

/* A supervisor that lets more than every window pile up has returned credit for unread bytes. */
#define QUEUE_MAX (BROKER_CALLS_MAX * (WINDOW_SIZE + 16 * KIB))

/* It may be hostile, so it gets only so much of our log. */
#define LOG_MAX (64 * KIB)

#define FAREWELL_MS 500

static struct {
	pid_t pid;
	uint64_t started_ms;
	int log_fd;
	size_t logged;
	struct event *log_event, *restart_timer;
} supervisor = { .log_fd = -1 };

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
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_REFUSED) {
		log_line("the supervisor could not start");
		broker_stop(broker.failure_status);
		return;
	}
	log_line("restarting the supervisor: %s", err->errnum != EPIPE ? err->message
						  : WIFSIGNALED(status)
							  ? strsignal(WTERMSIG(status))
							  : "it exited");
	timer_set(supervisor.restart_timer,
		  now_ms() - supervisor.started_ms < SECOND_MS ? SECOND_MS : 0);
}

/* supervisor/main.c names its arguments. */
static pid_t spawn(int channel, int log, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	const struct policy *policy = &broker.policy;
	const char **argv = arena_alloc(&arena, 7 + policy->origins.count, sizeof(*argv));
	int fds[4 + LISTENERS_MAX] = { -1, -1, log, channel };
	char path[PATH_MAX];

	if (!argv || !(argv[1] = arena_printf(&arena, "%" PRIu64, policy->uid_range.first)) ||
	    !(argv[2] = arena_printf(&arena, "%zu", listeners.count)))
		return error_no_memory(err);
	argv[0] = "cordon-supervisor";
	argv[3] = policy->is_keyless ? "keyless" : "keyed";
	argv[4] = policy->has_tools_route ? "tools" : "no-tools";
	argv[5] = policy->api_prefix;
	for (size_t i = 0; i < policy->origins.count; i++)
		argv[6 + i] = policy->origins.items[i];
	memcpy(&fds[4], listeners.fds, listeners.count * sizeof(*fds));
	if (process_sibling(argv[0], path, err) < 0)
		return -1;
	return process_spawn(path, argv, (const char *[]){ NULL }, fds, 4 + listeners.count, err);
}

int supervisor_start(struct error *err)
{
	static const struct link_handler handler = { requests_receive, on_failure };
	int pair[2], log[2];

	if (pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "start the supervisor");
	supervisor.log_fd = log[0];

	AUTO_FD int log_writer = log[1];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_sys(err, "start the supervisor");

	AUTO_FD int theirs = pair[1];

	broker.supervisor = link_new(broker.loop, pair[0], QUEUE_MAX, &handler, NULL);
	supervisor.log_event = event_new(broker.loop, log[0], EV_READ | EV_PERSIST, on_log, NULL);
	if (!supervisor.restart_timer)
		supervisor.restart_timer = evtimer_new(broker.loop, on_restart, NULL);
	if (!broker.supervisor || !supervisor.log_event || !supervisor.restart_timer ||
	    event_add(supervisor.log_event, NULL) < 0)
		return error_no_memory(err);
	supervisor.logged = 0;
	supervisor.started_ms = now_ms();
	supervisor.pid = spawn(theirs, log_writer, err);
	return supervisor.pid < 0 ? -1 : 0;
}

void supervisor_stop(void)
{
	/* It leaves when its channel closes, and its log hangs up when it has left. */
	link_free(broker.supervisor);
	broker.supervisor = NULL;
	if (supervisor.pid > 0)
		poll(&(struct pollfd){ .fd = supervisor.log_fd }, 1, FAREWELL_MS);
	end_process();
	event_release(supervisor.restart_timer);
}
