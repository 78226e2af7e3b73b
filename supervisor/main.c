/*
 * cordon-supervisor: parses everything that clients send, and so holds no privilege at all. It
 * trusts the monitor, which starts it, and the core, which it asks for everything.
 */
#include <jansson.h>

#include "common/base/log.h"
#include "common/wire/limits.h"
#include "common/wire/loop.h"
#include "common/wire/service.h"
#include "common/wire/trial.h"
#include "supervisor/client/settings.h"
#include "supervisor/confine.h"
#include "supervisor/http/guard.h"
#include "supervisor/http/server.h"
#include "supervisor/http/tls.h"
#include "supervisor/jobs/background.h"
#include "supervisor/jobs/saved.h"
#include "supervisor/router.h"
#include "supervisor/trial.h"

enum {
	ARG_UID = 2,
	ARG_LISTENERS,
	ARG_KEYLESS,
	ARG_TLS,
	ARG_COUNT
};

static int on_configure(const struct configuration *configuration, struct error *err)
{
	if ((!settings.generation && background_restore_all(err) < 0) ||
	    settings_update(configuration, err) < 0 ||
	    (*configuration->certificate &&
	     tls_install(configuration->certificate, configuration->private_key, err) < 0))
		return -1;
	guard_distrust_ports(configuration->sandbox_ports);
	server_open();
	return 0;
}

/* Unless the server is stopping, the next supervisor is about to take the background jobs. */
static void on_core_gone(void)
{
	if (!settings.is_draining)
		saved_close();
	server_finish();
}

static int run(int argc, char **argv, struct error *err)
{
	static const struct core_listener listener = { on_configure, on_core_gone };

	if (argc == 2 && streq(argv[1], "--check-tls"))
		return tls_check_input(err);
	if (argc == 4 && streq(argv[1], TRIAL_FLAG))
		return trial_run(argv + 2, err);
	if (service_init(argc, argv, err) < 0 || loop_init(err) < 0)
		return -1;
	if (argc != ARG_COUNT)
		return error_set(err, ERR_INVALID,
				 "cordon-supervisor is started by `cordon serve`");

	/* Whatever opens a file does it now. */
	json_object_seed(0);
	if (sodium_init() < 0)
		return error_sys(err, "start");
	settings.is_keyless = streq(argv[ARG_KEYLESS], "keyless");
	if (calls_init(&listener, err) < 0 || workers_init(err) < 0 ||
	    server_start(SUPERVISOR_FD_FIRST_LISTENER, strtoul(argv[ARG_LISTENERS], NULL, 10),
			 streq(argv[ARG_TLS], "tls"), router_route, err) < 0 ||
	    confine_supervisor(argv[ARG_UID], err) < 0)
		return -1;
	return loop_run(server_is_finished, err);
}

int main(int argc, char **argv)
{
	struct error err;

	service_exit(run(argc, argv, &err), &err);
}
