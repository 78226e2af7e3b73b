/*
 * The main() of each cordon-launch-NAME, for which the build defines DRIVER. They are static, since
 * loading shared libraries took a tenth of a local sandbox's whole life.
 */
#include "broker/launch/launcher.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/journal.h"

static int run(int argc, char **argv, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct msg spec;

	if (argc != 3)
		return error_set(err, ERR_INVALID, "a launcher is started by `cordon serve`");
	if (process_init() < 0)
		return error_sys(err, "start");
	if (schema_check(argv[2], MSG_COUNT, argv[0], err) < 0 ||
	    journal_expect(STDIN_FILENO, &(uint64_t){ 0 }, MSG_LAUNCH, &arena, &spec, err) < 0)
		return -1;
	if (!streq(argv[1], "--describe")) {
		launcher_main(&DRIVER, &spec.launch, argv[1]);
		return 0;
	}

	AUTO_JSON json_t *settings = DRIVER.describe ? DRIVER.describe(&spec.launch) : NULL;

	if (json_dumpfd(settings, STDOUT_FILENO, JSON_COMPACT) < 0)
		return error_set(err, ERR_INVALID, "cannot describe the launch");
	return 0;
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) == 0)
		return 0;
	log_line("%s", err.message);
	return EXIT_REFUSED;
}
