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

#include "broker/broker.h"
#include "broker/explain.h"
#include "broker/front/listeners.h"
#include "broker/front/startup.h"
#include "broker/front/supervisor.h"
#include "broker/host.h"
#include "broker/launch/launcher.h"
#include "broker/sandbox/sandbox.h"
#include "common/base/log.h"
#include "common/base/process.h"

/* Where `cordon` leaves what it has made for us. */
enum {
	FD_POLICY = 3,
	FD_PRIVATE_LISTENER = 4,
	FD_LIFELINE = 5
};

struct options {
	int mode;                /* a short option's letter */
	const char *policy_path; /* NULL if the policy was made from flags */
	const char *listen;
};

struct broker broker = { .failure_status = EXIT_REFUSED };

void broker_check_stopped(void)
{
	if (broker.is_stopping && TAILQ_EMPTY(&sandboxes))
		event_base_loopexit(broker.loop, NULL);
}

void broker_stop(int exit_status)
{
	struct sandbox *sandbox;
	struct error cause;

	broker.is_stopping = true;
	broker.exit_status = MAX(broker.exit_status, exit_status);
	error_set(&cause, ERR_UNAVAILABLE, "the server is stopping");
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		sandbox_end(sandbox, &cause);
	broker_check_stopped();
}

static void on_stop(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	broker_stop(0);
}

static int load_policy(const struct options *options, struct error *err)
{
	AUTO_FD int fd = FD_POLICY;

	if (policy_read(&broker.policy, fd, options->policy_path, err) < 0)
		return -1;
	/* Whoever runs their own broker has chosen its policy, so keys would guard nothing. */
	return options->mode == 'p' || options->mode == 'e'
		       ? policy_make_keyless(&broker.policy, err)
		       : 0;
}

/* Each sandbox costs two descriptors. */
static void raise_file_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static int start(const struct options *options, struct error *err)
{
	umask(022);
	raise_file_limit();
	if (process_sibling("cordon-runner", broker.runner_path, err) < 0 ||
	    host_check_uid_range(err) < 0 ||
	    host_claim_state(options->policy_path && !broker.is_private, err) < 0)
		return -1;
	host_claim_cgroup();
	if (broker.is_private)
		listeners_adopt(FD_PRIVATE_LISTENER);
	else if (listeners_open(options->listen, err) < 0)
		return -1;
	return startup_begin(err);
}

static int serve(const struct options *options, struct error *err)
{
	if (!(broker.loop = event_base_new()))
		return error_no_memory(err);

	struct event *stops[] = {
		evsignal_new(broker.loop, SIGTERM, on_stop, NULL),
		evsignal_new(broker.loop, SIGINT, on_stop, NULL),
		/* A private broker ends with its command, however that ends. */
		broker.is_private ? event_new(broker.loop, FD_LIFELINE, EV_READ, on_stop, NULL)
				  : evsignal_new(broker.loop, SIGHUP, on_stop, NULL),
	};
	int result = 0;

	for (size_t i = 0; i < COUNT(stops); i++)
		if (!stops[i] || event_add(stops[i], NULL) < 0)
			result = error_no_memory(err);
	if (result == 0 && (result = start(options, err)) == 0)
		event_base_dispatch(broker.loop);

	supervisor_stop();
	listeners_close();
	for (size_t i = 0; i < COUNT(stops); i++)
		event_release(stops[i]);
	event_base_free(broker.loop);
	return result;
}

static int parse_options(int argc, char **argv, struct options *options, struct error *err)
{
	static const struct option known[] = {
		{ "serve", no_argument, NULL, 's' },
		{ "private", no_argument, NULL, 'p' },
		{ "check", no_argument, NULL, 'c' },
		{ "explain", no_argument, NULL, 'e' },
		{ "launch", no_argument, NULL, 'l' },
		{ "policy", required_argument, NULL, 'P' },
		{ "listen", required_argument, NULL, 'L' },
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
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	struct options options = { 0 };

	if (process_init() < 0 || sodium_init() < 0)
		return error_sys(err, "start");
	if (parse_options(argc, argv, &options, err) < 0)
		return -1;
	if (options.mode == 'l')
		return launcher_main(err);
	if (load_policy(&options, err) < 0)
		return -1;
	if (options.mode == 'e')
		return explain_sandbox(argc - optind, argv + optind, err);
	if (options.mode == 'c')
		return host_check_uid_range(err) < 0 ? -1 : explain_policy(options.policy_path);
	return serve(&options, err);
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) < 0) {
		log_line("%s", err.message);
		broker.exit_status = broker.failure_status;
	}
	policy_done(&broker.policy);
	return broker.exit_status;
}
