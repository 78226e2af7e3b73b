/*
 * cordon-broker: the one process that holds privilege. It checks keys, applies the policy, and
 * launches and ends sandboxes. It trusts the policy and the engine; never the supervisor or a
 * runner. The `cordon` command starts it, and its flags are not a public interface.
 */
#include <getopt.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "broker/audit/audit.h"
#include "broker/broker.h"
#include "broker/explain.h"
#include "broker/front/listeners.h"
#include "broker/front/reload.h"
#include "broker/front/startup.h"
#include "broker/front/supervisor.h"
#include "broker/front/tls.h"
#include "broker/host.h"
#include "broker/net/resolver.h"
#include "broker/sandbox/child.h"
#include "broker/sandbox/names.h"
#include "broker/sandbox/pool.h"
#include "broker/sandbox/queue.h"
#include "broker/sandbox/sandbox.h"
#include "broker/sandbox/sweep.h"
#include "broker/workspace/owners.h"
#include "broker/workspace/store.h"
#include "common/base/log.h"
#include "common/base/process.h"

/* Where `cordon` leaves what it has made for us. */
enum {
	FD_POLICY = 3,
	FD_LISTENER = 4, /* a private one, or systemd's */
	FD_LIFELINE = 5
};

struct options {
	int mode;                /* a short option's letter */
	const char *policy_path; /* NULL if the policy was made from flags */
	const char *listen;
	bool is_activated;
};

struct broker broker = { .failure_status = EXIT_REFUSED, .claims_fd = -1 };

static bool keeps_state(const struct options *options)
{
	return options->policy_path && options->mode == 's';
}

static void on_signal(evutil_socket_t number, short what UNUSED, void *context)
{
	const struct options *options = context;

	if (number == SIGHUP && keeps_state(options))
		reload_policy(options->policy_path);
	else if (number == SIGTERM && !broker.is_private)
		broker_drain();
	else
		broker_stop(0);
}

static void on_lifeline(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	broker_stop(0);
}

static void on_minute(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	audit_sum_up();
}

static int load_policy(const struct options *options, struct error *err)
{
	AUTO_FD int fd = FD_POLICY;

	if (!(broker.policy = host_load_policy(fd, options->policy_path, err)))
		return -1;
	if (options->mode != 'p' && options->mode != 'e')
		return 0;
	/* Whoever runs their own broker has chosen its policy, so keys would guard nothing. */
	broker.policy->tls = (struct tls){ 0 };
	return policy_make_keyless(broker.policy, err);
}

/* Each sandbox costs two descriptors, and each of its connections one. */
static void raise_file_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

/* With no state_dir, the same address makes it the same server to its clients. */
static void open_names(const struct options *options)
{
	char home[PATH_MAX], directory[PATH_MAX];
	const char *address = options->listen ?: *broker.policy->listen.items;

	if (keeps_state(options))
		names_open(broker.temporary_dir, "");
	else if (!broker.is_private && !streq(strrchr(address, ':'), ":0") &&
		 path_of_state_home(home) == 0 && path_format(directory, "%s/cordon", home) == 0)
		names_open(directory, address);
}

static int start(const struct options *options, struct error *err)
{
	umask(022);
	raise_file_limit();
	if (process_sibling("cordon-runner", broker.runner_path, err) < 0 ||
	    host_check_uid_range(broker.policy, err) < 0 || tls_load(broker.policy, err) < 0 ||
	    host_plant_variables(err) < 0 ||
	    (keeps_state(options) ? host_claim_state(err) : host_go_stateless(err)) < 0)
		return -1;
	host_claim_cgroup();
	if (broker.is_private)
		listeners_adopt(FD_LISTENER);
	else if (listeners_open(options->listen, options->is_activated ? FD_LISTENER : -1, err) < 0)
		return -1;
	if (keeps_state(options)) {
		if (audit_open(broker.temporary_dir, err) < 0 || workspaces_load(err) < 0 ||
		    owners_follow(broker.policy, err) < 0)
			return -1;
		sweep_soon();
	}
	open_names(options);
	return startup_begin(err);
}

/* For `cordon gc --policy`: a server that stops as soon as it has swept. */
static int start_sweep_only(struct error *err)
{
	if (host_visit_state(err) < 0)
		return -1;
	sweep_now();
	broker_stop(0);
	return 0;
}

static int run_loop(struct error *err)
{
	while (!broker.has_stopped) {
		if (event_base_loop(broker.loop, EVLOOP_ONCE) < 0)
			return error_sys(err, "wait for events");
		if (event_base_got_break(broker.loop))
			return error_no_memory(err);
	}
	return 0;
}

/* Releasing a signal's event restores its default, and a second Ctrl-C would kill the broker. */
static void block_signals(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
}

static int serve(struct options *options, struct error *err)
{
	if (!(broker.loop = event_base_new()))
		return error_no_memory(err);

	const struct timeval minute = { .tv_sec = 60 };
	struct event *events[] = {
		event_new(broker.loop, -1, EV_PERSIST, on_minute, NULL),
		evsignal_new(broker.loop, SIGTERM, on_signal, options),
		evsignal_new(broker.loop, SIGINT, on_signal, options),
		/* A private broker ends with its command, however that ends. */
		broker.is_private ? event_new(broker.loop, FD_LIFELINE, EV_READ, on_lifeline, NULL)
				  : evsignal_new(broker.loop, SIGHUP, on_signal, options),
	};
	int result = child_find_launcher(err) < 0 || queue_init(err) < 0 || pool_init(err) < 0
			     ? -1
			     : sweep_init(err);

	for (size_t i = 0; i < COUNT(events); i++)
		if (!events[i] || event_add(events[i], i == 0 ? &minute : NULL) < 0)
			result = error_no_memory(err);
	if (result == 0)
		result = broker.only_sweeps ? start_sweep_only(err) : start(options, err);
	if (result == 0)
		result = run_loop(err);
	if (broker.only_sweeps && host_account.counters[COUNTER_SWEEP_FAILING])
		broker.exit_status = broker.failure_status;

	audit_close();
	supervisor_stop();
	listeners_close();
	workspaces_done();
	sweep_done();
	queue_done();
	pool_done();
	block_signals();
	for (size_t i = 0; i < COUNT(events); i++)
		event_release(events[i]);
	event_base_free(broker.loop);
	return result;
}

static int check_policy(const char *path, struct error *err)
{
	if (host_check_uid_range(broker.policy, err) < 0)
		return -1;
	if (tls_load(broker.policy, err) < 0) {
		if (err->errnum != EACCES)
			return -1;
		log_line("warning: not checked: %s", err->message);
	}
	return explain_policy(path);
}

static int parse_options(int argc, char **argv, struct options *options, struct error *err)
{
	static const struct option known[] = {
		{ "serve", no_argument, NULL, 's' },
		{ "private", no_argument, NULL, 'p' },
		{ "check", no_argument, NULL, 'c' },
		{ "explain", no_argument, NULL, 'e' },
		{ "resolve", no_argument, NULL, 'r' },
		{ "gc", no_argument, NULL, 'g' },
		{ "audit-path", no_argument, NULL, 'a' },
		{ "policy", required_argument, NULL, 'P' },
		{ "listen", required_argument, NULL, 'L' },
		{ "activated", no_argument, NULL, 'A' },
		{ "try", no_argument, NULL, 't' },
		{ "fail-with-1", no_argument, NULL, '1' },
		{ 0 },
	};

	opterr = 0;
	for (int letter; (letter = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
		if (letter == 'P')
			options->policy_path = optarg;
		else if (letter == 'L')
			options->listen = optarg;
		else if (letter == 'A')
			options->is_activated = true;
		else if (letter == 't')
			broker.tries_first = true;
		else if (letter == '1')
			broker.failure_status = 1;
		else
			options->mode = letter;
	}
	if (!options->mode || options->mode == '?')
		return error_set(err, ERR_INVALID, "cordon-broker is started by `cordon serve`");
	broker.is_private = options->mode == 'p';
	broker.only_sweeps = options->mode == 'g';
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	struct options options = { 0 };

	if (process_init() < 0 || sodium_init() < 0)
		return error_sys(err, "start");
	if (parse_options(argc, argv, &options, err) < 0)
		return -1;
	if (options.mode == 'r')
		return resolver_main(err);
	if (load_policy(&options, err) < 0)
		return -1;
	if (options.mode == 'e')
		return explain_sandbox(argc - optind, argv + optind, err);
	if (options.mode == 'c')
		return check_policy(options.policy_path, err);
	if (options.mode == 'a')
		return explain_audit_path(err);
	return serve(&options, err);
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) < 0) {
		log_line("%s", err.message);
		broker.exit_status = broker.failure_status;
	}
	policy_release(broker.policy);
	return broker.exit_status;
}
