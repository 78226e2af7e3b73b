#include "runner/jobs/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

int terminal_open(struct terminal_size size, int *ours)
{
	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	int master = ours[STREAM_STDOUT] = open("/dev/ptmx", flags | O_NONBLOCK);
	struct termios modes;

	if (master < 0 || unlockpt(master) < 0 ||
	    (ours[STREAM_STDIN] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
		return -1;

	/* By the descriptor and not by name, which another job could have taken over. */
	AUTO_FD int peer = ioctl(master, TIOCGPTPEER, flags);

	/* gVisor has only the older way. */
	if (peer < 0 && errno == ENOTTY)
		peer = open(ptsname(master) ?: "", flags);
	if (peer < 0 || tcgetattr(master, &modes) < 0)
		return -1;
	/* So that erasing takes a whole character. */
	modes.c_iflag |= IUTF8;
	terminal_resize(master, size);
	return tcsetattr(master, TCSANOW, &modes) < 0 ? -1 : fd_take(&peer);
}

/* Whether ncurses would find its description. */
static bool is_known(const char *name)
{
	char *places = FORMAT("%s:%s/.terminfo:/etc/terminfo:/lib/terminfo:/usr/lib/terminfo:"
			      "/usr/share/terminfo:%s",
			      getenv("TERMINFO") ?: "", getenv("HOME") ?: "",
			      getenv("TERMINFO_DIRS") ?: "");

	for (const char *place; *name && (place = strsep(&places, ":"));)
		if (*place && access(FORMAT("%s/%c/%s", place, *name, name), R_OK) == 0)
			return true;
	return false;
}

int terminal_choose_name(void)
{
	static const char *const common[] = { "xterm-256color", "xterm", "vt100" };
	const char *given = getenv("TERM") ?: "";

	/* That name asks for no control sequences at all. */
	if (streq(given, "dumb") || is_known(given))
		return 0;
	for (size_t i = 0; i < COUNT(common); i++)
		if (is_known(common[i]))
			return setenv("TERM", common[i], 1);
	/* With no descriptions, programs go by the name alone. */
	return *given ? 0 : setenv("TERM", "xterm", 1);
}

void terminal_resize(int fd, struct terminal_size size)
{
	ioctl(fd, TIOCSWINSZ,
	      &(struct winsize){ (unsigned short)size.rows, (unsigned short)size.columns });
}

void terminal_type_end(int fd, int peer)
{
	struct termios modes;

	/* What does not fit now is typed the next time. */
	if (poll(&(struct pollfd){ .fd = peer, .events = POLLIN }, 1, 0) == 0 &&
	    tcgetattr(fd, &modes) == 0 && write(fd, &modes.c_cc[VEOF], 1) < 0)
		return;
}
