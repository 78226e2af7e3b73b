/*
 * cordon-runner: PID 1 of a sandbox, or attached to a container or a host. It confines itself,
 * reports what it has, and then starts jobs for the core until the channel closes or falls
 * silent. It trusts the core and never a job.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/pack.h"
#include "common/base/process.h"
#include "runner/attached.h"
#include "runner/confine/attest.h"
#include "runner/confine/cpus.h"
#include "runner/confine/delegate.h"
#include "runner/confine/mounts.h"
#include "runner/confine/space.h"
#include "runner/confine/syscalls.h"
#include "runner/confine/usage.h"
#include "runner/files/seed.h"
#include "runner/jobs/calls.h"
#include "runner/jobs/child.h"
#include "runner/jobs/marker.h"
#include "runner/jobs/replay.h"
#include "runner/jobs/streams.h"
#include "runner/net/resolver.h"
#include "runner/net/tunnels.h"
#include "runner/pod/resident.h"
#include "runner/pod/roles.h"
#include "runner/poller.h"
#include "runner/reset/reset.h"
#include "runner/uplink.h"

static bool awaits_root, is_set_up, may_have_zombies;
static uint64_t heard_ms;
static int child_signals = -1;
static char *const *mount_marks;
static struct msg report = { .type = MSG_ATTEST };

/* A builder that fails has said why. Before Linux 6.14, an exec by descriptor names us by its
 * number. */
static void await_root(void)
{
	int status;

	prctl(PR_SET_NAME, "runner");
	if (wait(&status) < 0 || status != 0)
		_exit(EXIT_REFUSED);
	for (char **variable = environ; *variable; variable++)
		*variable += strlen(AWAITING_VARIABLE);
}

/* Someone else's container or account has its own. */
static void start_resolver(void)
{
	if (uplink_setup.has_proxy && !runner_is_attached)
		resolver_start();
}

static void set_up(const struct setup *setup)
{
	static struct fingerprint fingerprint;
	static struct arena texts;
	struct error err;

	uplink_setup = *setup;
	pack_reads_for_holes = setup->is_in_gvisor;
	channel_keep_texts(&uplink, &texts);
	if (schema_check(setup->fingerprint, MSG_LASTING_COUNT, "cordon-runner", &err) < 0 ||
	    (!(runner_is_attached && setup->seccomp == SECCOMP_NONE) &&
	     syscalls_confine(getpid(), setup->seccomp == SECCOMP_DEBUG, &err) < 0) ||
	    (setup->is_in_pod && resident_confine(setup, &err) < 0))
		uplink_abandon(&err);
	if (awaits_root)
		await_root();
	attest_observe(&report.attest);
	resident_report(&report.attest);
	fingerprint = schema_fingerprint(MSG_LASTING_COUNT);
	report.attest.fingerprint = fingerprint.text;
	/* It is only queued, and a failure below ends us before it is sent. */
	uplink_send(&report);

	/* The core refuses such a sandbox, and can name a remedy where a later step could not. */
	if (*report.attest.unusable_path)
		return;
	if (!runner_is_attached)
		cpus_init(report.attest.limits.millicpus);
	mounts_confine(mount_marks);
	space_start(&report.attest.limits);
	usage_start(&report.attest.limits);
	if (!runner_is_attached && !setup->has_snapshot)
		seed_directories();
	if (setup->may_be_reset)
		reset_prepare();
	if (setup->has_proxy)
		proxy_start();
	start_resolver();
	child_init(report.attest.limits.memory > usage_limits.memory);
	is_set_up = true;
}

static void reset(void)
{
	struct error doubt;

	for (uint64_t id = 0; id < RUNNER_CALLS_MAX; id++)
		replay_reset(id, false);
	child_end_spare();
	proxy_pause();
	resolver_stop();
	delegate_pause();
	if (reset_run(&doubt) == 0 && proxy_resume(&doubt) == 0 && delegate_resume(&doubt) == 0 &&
	    child_renew(&doubt) == 0 && attest_again(&report.attest, &doubt) == 0)
		uplink_send(&report);
	else
		uplink_send((struct msg[]){ msg_of_error(0, &doubt) });
	start_resolver();
}

static void dispatch(const struct msg *msg)
{
	if (msg->type == MSG_SETUP && !is_set_up)
		set_up(&msg->setup);
	else if (msg->id >= FIRST_OUTWARD_ID && is_set_up)
		tunnels_receive(msg);
	else if (msg->type == MSG_ALLOWED)
		resolver_receive(msg);
	else if (msg->type == MSG_RESET && is_set_up && !calls_are_open())
		reset();
	else if (msg->type == MSG_REVOKE)
		marker_revoke(msg->job.starter);
	else if (msg->type == MSG_PING)
		uplink_send(&(struct msg){ MSG_PONG, .footprint = usage_footprint() });
	else if (!is_set_up || !calls_receive(msg))
		fatal("%s is out of turn", msg_name(msg->type));
}

static void on_uplink(void *context UNUSED)
{
	struct error err;
	struct msg msg;
	int result;

	if (channel_fill(&uplink, &err) < 0)
		uplink_abandon(&err);
	while ((result = channel_receive(&uplink, &msg, &err)) > 0) {
		heard_ms = now_ms();
		dispatch(&msg);
	}
	/* Later, a bad frame is one that a dying core cut short. The next core's mark clears it. */
	if (result < 0 && !is_set_up)
		uplink_abandon(&err);
	if (channel_answer_mark(&uplink)) {
		heard_ms = now_ms();
		tunnels_reset_all();
	}
}

static void on_child_signal(void *context UNUSED)
{
	struct signalfd_siginfo signal;

	if (read(child_signals, &signal, sizeof(signal)) <= 0)
		return;
	may_have_zombies = true;
	if (signal.ssi_signo != SIGCHLD)
		fatal("it was told to stop, by signal %u", signal.ssi_signo);
}

/*
 * The kernel drops every signal that PID 1 gets from inside and has no handler for, SIGKILL and
 * SIGSTOP included. So there is no handler, and SIGCHLD alone is blocked, to be read. An attached
 * runner has no such shield, and reads the polite signals too, so that it can take its jobs along.
 */
static void shield(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	if (runner_is_attached) {
		sigaddset(&signals, SIGTERM);
		sigaddset(&signals, SIGHUP);
		sigaddset(&signals, SIGINT);
	}
	process_default_signals();
	/* The filter protects our process group by our pid. We may lead one already. */
	setsid();
	if (process_init() < 0 || getpgrp() != getpid() || prctl(PR_SET_DUMPABLE, 0) < 0 ||
	    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 ||
	    sigprocmask(SIG_SETMASK, &signals, NULL) < 0 ||
	    (child_signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
		fatal("start: %m");
}

static void turn(void)
{
	struct error err;

	if (may_have_zombies && (may_have_zombies = calls_reap()))
		poller_wake_by(0);
	usage_watch();
	space_watch(!usage_is_paused());
	calls_advance();
	streams_watch_lingering();
	tunnels_advance();
	resolver_watch();
	resident_watch();
	mounts_watch();
	delegate_watch();
	if (channel_flush(&uplink, &err) < 0)
		uplink_abandon(&err);
	/* After the write, so that the core works meanwhile. */
	if (channel_has_output(&uplink))
		poller_watch(uplink.out_fd, POLLOUT, NULL, NULL);
	else if (!calls_are_open())
		child_make_spare();
	poller_watch(child_signals, POLLIN, on_child_signal, NULL);
	/* Last, since a message can free what an earlier watch refers to. */
	poller_watch(uplink.in_fd, POLLIN, on_uplink, NULL);
	poller_wake_by(heard_ms + SILENCE_MAX_MS);

	/* Read first: time in which busy jobs kept us from looking is not the core's silence. */
	uint64_t looked_ms = now_ms();

	poller_run();

	/* A hung engine sends no end of file. */
	if (looked_ms >= heard_ms + SILENCE_MAX_MS)
		fatal("the core has gone silent");
}

static void play_role_if_named(int argc, char **argv)
{
	static const struct {
		const char *flag;
		int arguments;
		pod_role *run;
	} roles[] = { { "--deliver", 4, deliver_run },
		      { "--sidecar", 1, sidecar_run },
		      { "--relay", 1, relay_run },
		      { "--witness", 1, canary_run },
		      { "--call", 1, canary_probe_run } };
	struct error err;

	for (size_t i = 0; i < COUNT(roles); i++) {
		if (argc < 2 + roles[i].arguments || !streq(argv[1], roles[i].flag))
			continue;
		if (roles[i].run(argv + 2, &err) == 0)
			exit(0);
		log_line("%s", err.message);
		exit(EXIT_REFUSED);
	}
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	bool is_attached = streq(mode, "--guest"), is_in_pod = streq(mode, "--pod");
	struct error err;

	awaits_root = streq(mode, RUNNER_AWAITS_ROOT);
	mount_marks = argv + MIN(argc, 2);
	play_role_if_named(argc, argv);
	if (streq(mode, "--remove"))
		return attached_remove_file(argv[0]) < 0;
	if (getpid() != 1 && !is_attached) {
		log_line(
			"cordon-runner is started by Cordon inside a sandbox; see `cordon --help`");
		return EXIT_REFUSED;
	}
	if (is_attached && attached_start(argv[0], &err) < 0)
		uplink_abandon(&err);
	shield();
	if (is_in_pod && resident_start(&err) < 0)
		uplink_abandon(&err);
	uplink_open(*mode == '/' ? mode : NULL);
	for (heard_ms = now_ms();;)
		turn();
}
