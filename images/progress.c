#include "images/progress.h"

#include <signal.h>
#include <stdio.h>

#include "common/base/text.h"

#define PAUSE_NS 100000000
#define WORK_MAX_MS HOUR_MS

static sigset_t signals;
static bool writes_lines, has_drawn;
static uint64_t deadline_ms;

void progress_init(bool as_lines)
{
	writes_lines = as_lines;
	deadline_ms = now_ms() + WORK_MAX_MS;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
}

void progress_show(const char *text)
{
	static uint64_t next_line_ms;
	char plain[76];

	text_escape(plain, sizeof(plain), text);
	if (writes_lines && now_ms() >= next_line_ms) {
		next_line_ms = now_ms() + SECOND_MS;
		dprintf(STDOUT_FILENO, "%s\n", plain);
	} else if (!writes_lines && isatty(STDERR_FILENO)) {
		has_drawn = true;
		dprintf(STDERR_FILENO, "\r%s\033[K", plain);
	}
}

void progress_clear(void)
{
	if (has_drawn)
		dprintf(STDERR_FILENO, "\r\033[K");
	has_drawn = false;
}

int progress_pause(struct error *err)
{
	int number = sigtimedwait(&signals, NULL, &(struct timespec){ .tv_nsec = PAUSE_NS });

	if (number > 0 && number != SIGCHLD)
		return error_set(err, ERR_UNAVAILABLE, "it was interrupted");
	return now_ms() < deadline_ms ? 0 : error_set(err, ERR_UNAVAILABLE, "it took over an hour");
}
