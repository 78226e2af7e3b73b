/*
 * cordon-supervisor: parses everything that clients send, and so holds no privilege at all. It
 * trusts the broker, which starts it with a channel on descriptor 3, a socket for passes on 4, and
 * the listeners after that.
 */
#include <jansson.h>
#include <signal.h>
#include <sodium.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "supervisor/api/router.h"
#include "supervisor/client/call.h"
#include "supervisor/client/pass.h"
#include "supervisor/confine.h"
#include "supervisor/http/guard.h"
#include "supervisor/http/server.h"
#include "supervisor/http/tls.h"
#include "supervisor/http/workers.h"
#include "supervisor/settings.h"
#include "supervisor/trial.h"

enum {
	FD_BROKER = 3,
	FD_PASSES,
	FD_FIRST_LISTENER
};
enum {
	ARG_UID = 1,
	ARG_LISTENERS,
	ARG_KEYLESS,
	ARG_TLS,
	ARG_COUNT
};

static int on_configure(const struct configuration *configuration, struct error *err)
{
	if (settings_update(configuration, err) < 0 ||
	    (*configuration->certificate &&
	     tls_install(configuration->certificate, configuration->private_key, err) < 0))
		return -1;
	guard_distrust_ports(configuration->sandbox_ports);
	server_open();
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	static const struct broker_listener listener = { on_configure, server_finish };

	if (argc == 2 && streq(argv[1], "--check-tls"))
		return tls_check_input(err);
	if (argc == 4 && streq(argv[1], TRIAL_FLAG))
		return trial_run(argv + 2, err);
	if (argc != ARG_COUNT)
		return error_set(err, ERR_INVALID,
				 "cordon-supervisor is started by `cordon serve`");

	struct event_base *loop = event_base_new();

	/* Whatever opens a file does it now. */
	json_object_seed(0);
	if (process_init() < 0 || sodium_init() < 0 || !loop)
		return error_sys(err, "start");
	/* Both are the broker's to act on, and may have been sent to every process at once. */
	signal(SIGTERM, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	settings.is_keyless = streq(argv[ARG_KEYLESS], "keyless");
	pass_init(FD_PASSES);
	if (calls_init(loop, FD_BROKER, &listener, err) < 0 || workers_init(loop, err) < 0 ||
	    server_start(loop, FD_FIRST_LISTENER, strtoul(argv[ARG_LISTENERS], NULL, 10),
			 streq(argv[ARG_TLS], "tls"), router_route, err) < 0 ||
	    confine_supervisor((uid_t)strtoul(argv[ARG_UID], NULL, 10), err) < 0)
		return -1;
	return event_base_dispatch(loop) < 0 ? error_sys(err, "wait for events") : 0;
}

int main(int argc, char **argv)
{
	struct error err;
	int result = run(argc, argv, &err);

	if (result < 0)
		log_line("%s", err.message);
	/* Libraries' exit handlers make calls that the filter forbids. */
	_exit(result < 0 ? EXIT_REFUSED : 0);
}
