/*
 * cordon-supervisor: parses everything that clients send, and so holds no privilege at all. It
 * trusts the broker, which starts it with a channel on descriptor 3 and the listeners after that.
 */
#include <jansson.h>
#include <sodium.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "supervisor/api/router.h"
#include "supervisor/client/call.h"
#include "supervisor/confine.h"
#include "supervisor/http/guard.h"
#include "supervisor/http/server.h"
#include "supervisor/tools/llama.h"

enum {
	FD_BROKER = 3,
	FD_FIRST_LISTENER = 4
};
enum {
	ARG_UID = 1,
	ARG_LISTENERS,
	ARG_KEYLESS,
	ARG_TOOLS_ROUTE,
	ARG_PREFIX,
	ARG_FIRST_ORIGIN
};

static int run(int argc, char **argv, struct error *err)
{
	if (argc < ARG_FIRST_ORIGIN)
		return error_set(err, ERR_INVALID,
				 "cordon-supervisor is started by `cordon serve`");

	struct event_base *loop = event_base_new();

	/* Whatever opens a file does it now. */
	json_object_seed(0);
	if (process_init() < 0 || sodium_init() < 0 || !loop)
		return error_sys(err, "start");
	router_init(argv[ARG_PREFIX]);
	llama_init(streq(argv[ARG_TOOLS_ROUTE], "tools"));
	guard_init(streq(argv[ARG_KEYLESS], "keyless"),
		   (struct strings){ unconst(argv + ARG_FIRST_ORIGIN),
				     (size_t)argc - ARG_FIRST_ORIGIN });
	if (calls_init(loop, FD_BROKER, err) < 0 ||
	    server_start(loop, FD_FIRST_LISTENER, strtoul(argv[ARG_LISTENERS], NULL, 10),
			 router_route, err) < 0 ||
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
