/*
 * cordon-broker, the monitor: the one process that stays root. It starts and restarts the others,
 * and holds what must outlive them. It trusts the policy; never the core or the supervisor. It
 * reads no client and no runner, and makes no call that could wait.
 */
#include <sodium.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "broker/monitor/children.h"
#include "broker/monitor/launchers.h"
#include "broker/monitor/logger.h"
#include "broker/monitor/monitor.h"
#include "broker/monitor/reload.h"
#include "broker/monitor/requests.h"
#include "broker/monitor/restart.h"
#include "broker/monitor/services.h"
#include "broker/policy/load.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/service.h"

#define QUEUE_MAX (256 * MIB)

/* A core that hangs is replaced before the runners give up on it. */
#define UNANSWERED_PINGS_MAX 3

static struct child core_process;
static uint64_t core_started_ms;
static char core_fault[ERROR_MESSAGE_MAX];
static struct event *core_timer;
static bool is_stopping;
static int exit_status;

static void shut_down(bool drains)
{
	link_send(core, &(struct msg){ .type = MSG_SHUT_DOWN, .drains = drains && !is_stopping });
	is_stopping = true;
}

static void give_up(void)
{
	exit_status = (int)server.failure_status;
	shut_down(false);
}

static void drop_core(const char *fault)
{
	if (!core)
		return;
	snprintf(core_fault, sizeof(core_fault), "%s", fault);
	link_free(core);
	core = NULL;
	child_limit(&core_process, 0);
	services_dismiss();
}

static void on_core_failure(void *owner UNUSED, const struct error *err)
{
	drop_core(err->errnum == EPIPE ? "" : err->message);
}

static void on_core_exit(struct child *child UNUSED, int status)
{
	drop_core("");

	const char *why = *core_fault           ? core_fault
			  : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
						: "it exited";
	bool is_last = is_stopping || server.mode == MODE_SWEEP || !server.has_served;

	if (is_last && WIFSIGNALED(status))
		log_line("the core has ended: %s", why);
	if (is_last) {
		exit_status = status ? (int)server.failure_status : exit_status;
		is_stopping = true;
	} else if (!restart_is_due()) {
		log_line("restarting the core: %s", why);
		server.core_restarts++;
		timer_set(core_timer, restart_delay_ms(core_started_ms, status));
	}
	server.has_crashed = !restart_is_due();
}

static int start_core(struct error *err)
{
	static const struct link_handler handler = { requests_receive, on_core_failure, QUEUE_MAX };
	struct msg welcome = { .type = MSG_SERVER, .server = server };
	AUTO_FD int saved = policy_save(policy, err);
	AUTO_FD int store = *server.store_dir ? store_provide(err) : -1;
	AUTO_FD int theirs = -1;
	AUTO_FD int ours = process_socket_pair(SOCK_STREAM, &theirs, err);
	int fds[] = { (int)server.empty_root_fd ?: -1,
		      server.mode == MODE_SWEEP ? STDOUT_FILENO : -1,
		      STDERR_FILENO,
		      [FD_CHANNEL] = theirs,
		      [FD_JOURNAL] = (int)server.sandboxes_fd,
		      [CORE_FD_STORE] = store };

	core_process.on_exit = on_core_exit;
	core_started_ms = now_ms();
	unanswered_pings = 0;
	if (saved < 0 || ours < 0 || (*server.store_dir && store < 0))
		return -1;
	if (!(core = link_new(fd_take(&ours), &handler, NULL)))
		return error_no_memory(err);
	if (child_start(&core_process, PROGRAM_CORE, (const char *[]){ BUILD_FINGERPRINT, NULL },
			fds, COUNT(fds), err) < 0)
		return -1;
	welcome.server.proof_secret = (struct slice){ 0 };
	welcome.server.authority.key = "";
	link_attach_fd(core, saved);
	link_send(core, &welcome);
	launchers_tell_core();
	link_send(core, &(struct msg){ .type = MSG_READY });
	if (server.mode != MODE_SWEEP)
		supervisor_keep(give_up);
	return 0;
}

/* It counts pings and not time, since we may have been stopped along with the core. */
static void on_core_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	struct error err;

	timer_set(core_timer, PING_INTERVAL_MS);
	if (core && ++unanswered_pings > UNANSWERED_PINGS_MAX) {
		drop_core("it does not answer");
	} else if (core_process.pid) {
		link_send(core, &(struct msg){ .type = MSG_PING });
	} else if (!is_stopping && !restart_is_due() && start_core(&err) < 0) {
		log_line("%s", err.message);
		drop_core("");
		services_dismiss();
		if (!server.has_served)
			give_up();
	}
}

static void on_signal(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	struct signalfd_siginfo signal;

	if (read(fd, &signal, sizeof(signal)) <= 0)
		return;
	if (signal.ssi_signo == SIGCHLD)
		children_reap();
	else if (signal.ssi_signo != SIGHUP || !server.keeps_state)
		shut_down(signal.ssi_signo == SIGTERM && server.mode == MODE_SERVE);
	else if (!is_stopping)
		reload_start();
}

/* A private server ends with its command, however that ends. */
static void on_lifeline(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	shut_down(false);
}

static int watch_signals(struct error *err)
{
	static const int wanted[] = { SIGCHLD, SIGHUP, SIGINT, SIGTERM };
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < COUNT(wanted); i++)
		sigaddset(&signals, wanted[i]);

	int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);

	if (fd < 0 || sigprocmask(SIG_SETMASK, &signals, NULL) < 0)
		return error_sys(err, "watch for signals");
	return event_watch(fd, on_signal, NULL) ? 0 : error_no_memory(err);
}

/* What waits for children to leave. */
static bool after_turn(void)
{
	/* The next build knows only of launchers. */
	const unsigned all_but_launchers = ~(1U << PROGRAM_LAUNCHER);
	struct error err;

	if (core_process.pid)
		return false;
	if (is_stopping) {
		launchers_stop_all();
		return children_count(~0U) == 0;
	}
	if (!restart_is_due())
		return false;
	children_dismiss(all_but_launchers);
	if (children_count(all_but_launchers) == 0) {
		restart_now(&err);
		server.restart_failed = server.has_crashed = true;
		log_line("the restart failed, and this build goes on: %s", err.message);
		timer_set(core_timer, 0);
	}
	return false;
}

static int run(int argc, char **argv, struct error *err)
{
	if (argc == 3 && streq(argv[2], SERVICE_CHECK_FLAG))
		return schema_check(argv[1], MSG_COUNT, argv[0], err);
	if (argc != 3 || !text_is_made_of(argv[2], CHARS_DIGIT))
		return error_set(err, ERR_INVALID, "cordon-broker is started by `cordon serve`");

	AUTO_FD int journal = (int)strtol(argv[2], NULL, 10);

	if (process_init() < 0 || sodium_init() < 0 || signal(SIGXFSZ, SIG_IGN) == SIG_ERR)
		return error_sys(err, "start");
	if (loop_init(err) < 0 || restart_take_over(journal, err) < 0 || watch_signals(err) < 0 ||
	    children_init(err) < 0 || logger_start(err) < 0)
		return -1;
	fd_close(&journal);
	if (!(core_timer = evtimer_new(loop, on_core_timer, NULL)) ||
	    (server.lifeline_fd &&
	     event_base_once(loop, (int)server.lifeline_fd, EV_READ, on_lifeline, NULL, NULL) < 0))
		return error_no_memory(err);
	timer_set(core_timer, 0);
	children_reap();
	return loop_run(after_turn, err);
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) < 0) {
		log_line("%s", err.message);
		exit_status = (int)server.failure_status ?: EXIT_REFUSED;
	}
	for (size_t i = 0; i < listeners.count; i++)
		if (listeners.has_our_file[i])
			unlink(listeners.addresses[i].local.sun_path);
	logger_stop();
	return exit_status;
}
