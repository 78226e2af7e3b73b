/*
 * The main() of each cordon-launch-NAME, for which the build defines DRIVER. They are static, since
 * loading shared libraries took a tenth of a local sandbox's whole life.
 */
#include "broker/launch/launcher.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/channel.h"

/* Reads a LAUNCH frame from standard input, and prints the settings that it would lead to. */
static int describe(struct error *err)
{
	struct channel input;
	struct msg spec;
	int received;

	channel_init(&input, STDIN_FILENO, -1, 0);
	while ((received = channel_receive(&input, &spec, err)) == 0 &&
	       channel_fill(&input, err) == 0)
		;

	bool has_spec = received > 0 && spec.type == MSG_LAUNCH;
	AUTO_JSON json_t *settings =
		has_spec && DRIVER.describe ? DRIVER.describe(&spec.launch) : NULL;

	channel_done(&input);
	if (json_dumpfd(settings, STDOUT_FILENO, JSON_COMPACT) < 0)
		return error_set(err, ERR_INVALID, "cannot describe the launch");
	return 0;
}

static int run(const char *mode, struct error *err)
{
	if (process_init() < 0)
		return error_sys(err, "start");
	if (streq(mode, "--describe"))
		return describe(err);
	if (!streq(mode, "--launch") && !streq(mode, "--sweep"))
		return error_set(err, ERR_INVALID, "a launcher is started by `cordon serve`");
	return launcher_main(&DRIVER, streq(mode, "--sweep"), err);
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc == 2 ? argv[1] : "", &err) == 0)
		return 0;
	log_line("%s", err.message);
	return EXIT_REFUSED;
}
