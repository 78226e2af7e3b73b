#include "cli/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "common/base/io.h"
#include "common/base/process.h"

/* The main screen, a visible cursor, plain colours, and no reports of the mouse or of pasting. */
#define TIDY_SCREEN                                                                                \
	"\033[?1047l\033[?25h\033[0m\033[?1000l\033[?1002l\033[?1003l\033[?1006l\033[?2004l\r\n"

static struct termios usual, raw;
static int restorer = -1;
static atomic_bool is_raw;

json_t *terminal_size(void)
{
	struct winsize size = { 0 };

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
		ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
	return json_pack("{si si}", "rows", size.ws_row ?: 24, "columns", size.ws_col ?: 80);
}

static void tidy_screen(void)
{
	if (isatty(STDOUT_FILENO))
		write_all(STDOUT_FILENO, TIDY_SCREEN, strlen(TIDY_SCREEN));
}

/*
 * Restores the terminal if we are killed or crash. It reads a byte when the terminal goes raw, and
 * another when we restore it. If a shell has set modes of its own by then, those are left alone.
 */
static _Noreturn void run_restorer(int parent)
{
	struct termios now;
	char said[2];

	for (int number = 1; number <= SIGSYS; number++)
		signal(number, SIG_IGN);
	if (process_prepare_plain_child((const int[]){ STDIN_FILENO, STDOUT_FILENO, -1, parent },
					4) < 0 ||
	    read_full(3, said, sizeof(said)) != 1)
		_exit(0);
	if (tcgetattr(STDIN_FILENO, &now) == 0 && now.c_oflag == raw.c_oflag)
		tcsetattr(STDIN_FILENO, TCSANOW, &usual);
	tidy_screen();
	_exit(0);
}

int terminal_prepare(struct error *err)
{
	int ends[2];

	if (tcgetattr(STDIN_FILENO, &usual) < 0)
		return 0;
	raw = usual;
	cfmakeraw(&raw);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "prepare the terminal");

	AUTO_FD int theirs = ends[0];
	pid_t pid = fork();

	if (pid == 0)
		run_restorer(theirs);
	restorer = ends[1];
	return pid < 0 ? error_sys(err, "prepare the terminal") : 0;
}

void terminal_make_raw(void)
{
	if (restorer < 0)
		return;
	write_all(restorer, "", 1);
	is_raw = true;
	tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

void terminal_restore(bool was_cut_off)
{
	if (!atomic_exchange(&is_raw, false))
		return;
	tcsetattr(STDIN_FILENO, TCSANOW, &usual);
	write_all(restorer, "", 1);
	if (was_cut_off)
		tidy_screen();
}
