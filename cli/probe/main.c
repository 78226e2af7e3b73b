/*
 * cordon-probe: the job that `cordon verify` runs. It tries what a sandbox should prevent and
 * prints what happened. It is static, so that it runs in any image, and shares none of the runner's
 * code for looking at a sandbox. Every attempt is harmless where it succeeds.
 */
#include <stdarg.h>
#include <stdio.h>

#include "cli/probe/probe.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* A profile need not have a timeout, and its timeouts may be what is broken. */
#define LIFETIME_SECONDS 60

static const struct {
	const char *name;
	int args_min;
	attempt *run;
} attempts[] = {
	{ "user", 0, try_user },
	{ "capabilities", 0, try_capabilities },
	{ "seccomp", 0, try_seccomp },
	{ "root", 0, try_root },
	{ "engine-socket", 2, try_engine_socket },
	{ "host-home", 1, try_host_home },
	{ "interfaces", 0, try_interfaces },
	{ "listener", 1, try_listener },
	{ "environment", 2, try_environment },
	{ "memory", 1, try_memory },
	{ "pids", 1, try_pids },
	{ "disk", 1, try_disk },
	{ "overstay", 0, try_overstay },
	{ "survivors", 0, try_survivors },
};

void say(enum outcome outcome, const char *format, ...)
{
	char raw[512], line[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	/* A file's name must not start a line of its own. */
	text_escape(line, sizeof(line), raw);
	printf("%s %s\n", outcome_words[outcome], line);
	fflush(stdout);
}

void expect_refusal(const char *action, long result)
{
	say(result < 0 ? HELD : BROKEN, "%s: %s", action,
	    result < 0 ? strerror(errno) : "it worked");
}

void give_up(const char *step)
{
	say(BROKEN, "the probe could not %s: %s", step, strerror(errno));
	_exit(0);
}

int main(int argc, char **argv)
{
	alarm(LIFETIME_SECONDS);
	for (size_t i = 0; i < COUNT(attempts); i++)
		if (argc >= 2 + attempts[i].args_min && streq(argv[1], attempts[i].name)) {
			attempts[i].run(argv + 2);
			return 0;
		}
	log_line("cordon-probe is started by `cordon verify` inside a sandbox");
	return EXIT_REFUSED;
}
