#include "runner/uplink.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/log.h"
#include "runner/attached.h"

struct channel uplink;
struct setup uplink_setup;

static int connect_to_handoff(const char *handoff)
{
	const struct timeval timeout = { .tv_sec = SILENCE_MAX_MS / SECOND_MS };
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", handoff);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -1;
	return fd_receive(fd);
}

void uplink_open(const char *handoff)
{
	int stream = handoff ? connect_to_handoff(handoff) : -1;

	/* The windows bound the queue. */
	if (stream >= 0)
		channel_init(&uplink, stream, stream, SIZE_MAX);
	else
		channel_init(&uplink, STDIN_FILENO, STDOUT_FILENO, SIZE_MAX);
	/* One byte tells the launcher to stop waiting at the handoff socket. */
	if ((handoff && stream < 0 && write_all(STDOUT_FILENO, "", 1) < 0) ||
	    fd_set_nonblocking(uplink.in_fd) < 0 || fd_set_nonblocking(uplink.out_fd) < 0)
		fatal("open the channel: %m");
}

void uplink_send(const struct msg *msg)
{
	struct error err;

	if (channel_send(&uplink, msg, &err) < 0)
		uplink_abandon(&err);
}

void uplink_abandon(const struct error *err)
{
	/* Launchers keep the end of standard error, and quote it as the cause. */
	if (err->errnum != EPIPE)
		log_line("runner: %s", err->message);
	if (runner_is_attached)
		attached_end_jobs();
	_exit(err->errnum == EPIPE ? 0 : EXIT_REFUSED);
}

void fatal(const char *format, ...)
{
	struct error err = { 0 };
	va_list args;

	va_start(args, format);
	vsnprintf(err.message, sizeof(err.message), format, args);
	va_end(args);
	uplink_abandon(&err);
}
