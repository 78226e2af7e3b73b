#include "broker/launch/attached/attach.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define START_TIMEOUT_MS MINUTE_MS
#define EXIT_TIMEOUT_MS (5 * SECOND_MS)
#define READY "cordon-runner may be sent\n"

/*
 * One compound command, so that the shell has read all of it before any of it runs. A directory is
 * tried with a script as large as the runner, which shows that it has room and is not noexec.
 */
#define SCRIPT                                                                                     \
	"{ want='Linux %s' size=%zu name=" ATTACHED_PREFIX "%s; have=$(uname -sm 2>/dev/null)\n"   \
	"if [ \"${have:-$want}\" != \"$want\" ]; then\n"                                           \
	"  echo \"its architecture is $have, and this runner is built for $want\" >&2; exit\n"     \
	"fi\n"                                                                                     \
	"trap 'rm -f \"$file\" 2>/dev/null' EXIT; trap exit HUP PIPE TERM\n"                       \
	"for directory in \"${TMPDIR:-/tmp}\" /var/tmp /dev/shm \"${HOME:-.}\" .; do\n"            \
	"  file=$directory/$name\n"                                                                \
	"  (umask 077; set -C; { echo '#!/bin/sh'; echo exit; head -c $size /dev/zero; } > "       \
	"\"$file\") &&\n"                                                                          \
	"    chmod 700 \"$file\" && \"$file\" && break\n"                                          \
	"  rm -f \"$file\"; file=\n"                                                               \
	"done </dev/null 2>/dev/null\n"                                                            \
	"if [ -z \"$file\" ]; then\n"                                                              \
	"  echo 'there is nowhere to put the runner: none of /tmp, /var/tmp, /dev/shm, HOME and "  \
	"the' \\\n"                                                                                \
	"    'working directory is writable and executable with room, or head or chmod is "        \
	"missing' >&2\n"                                                                           \
	"  exit\n"                                                                                 \
	"fi\n"                                                                                     \
	"printf '" READY "'; head -c $size > \"$file\" && \"$file\" --guest\n"                     \
	"status=$?; [ $status -le 128 ] || echo \"(the runner got signal $((status - 128)))\" "    \
	">&2; "                                                                                    \
	"exit; }\n"

int attach_init(struct attachment *attachment, const struct launch *launch, struct error *err)
{
	AUTO_FD int fd = open(launch->runner_path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	void *bytes;

	*attachment = (struct attachment){ .launch = launch, .fd = -1 };
	if (fd < 0 || fstat(fd, &status) < 0 ||
	    (bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)) ==
		    MAP_FAILED)
		return error_sys(err, "read %s", launch->runner_path);
	attachment->runner = (struct slice){ bytes, (size_t)status.st_size };
	return 0;
}

static int wait_for(const struct attachment *attachment, short events, uint64_t deadline_ms,
		    struct error *err)
{
	enum wait_result result =
		launcher_wait(&(struct pollfd){ attachment->fd, events }, 1, deadline_ms, true);

	if (result == WAIT_TIMED_OUT)
		return error_set(err, ERR_UNAVAILABLE, "it did not answer in time");
	return result == WAIT_STOPPED ? launcher_stopped(err) : 0;
}

static int send_all(const struct attachment *attachment, struct slice bytes, struct error *err)
{
	while (bytes.size) {
		if (wait_for(attachment, POLLOUT, now_ms() + START_TIMEOUT_MS, err) < 0)
			return -1;

		ssize_t sent =
			send(attachment->fd, bytes.bytes, bytes.size, MSG_DONTWAIT | MSG_NOSIGNAL);

		/* If it has gone, the end of its output explains more than errno. */
		if (sent < 0 && errno != EAGAIN)
			break;
		bytes = slice_after(bytes, (size_t)MAX(sent, 0));
	}
	return 0;
}

/* Skips whatever comes first, such as a login script's output. Nothing follows until we write. */
static int await(struct attachment *attachment, const char *line, struct error *err)
{
	uint64_t deadline_ms = now_ms() + START_TIMEOUT_MS;
	struct demuxer *demuxer = &attachment->demuxer;
	struct stderr_tail received = { "" }, wanted = { "" };
	uint8_t bytes[32 * KIB];

	stderr_tail_add(&wanted, slice_of_text(line));
	while (!strstr(received.text, wanted.text)) {
		if (wait_for(attachment, POLLIN, deadline_ms, err) < 0)
			return -1;

		ssize_t got = read(attachment->fd, bytes, sizeof(bytes));

		/* An engine reports a failed exec on standard output. */
		if (got <= 0)
			return error_set(
				err, ERR_UNAVAILABLE, "%s",
				stderr_tail_text(*demuxer->tail.text ? &demuxer->tail : &received));
		stderr_tail_add(&received,
				(struct slice){ bytes, demuxer_feed(demuxer, bytes, (size_t)got) });
	}
	return 0;
}

int attach_start(struct attachment *attachment, bool is_shell, struct error *err)
{
	struct utsname ours;

	uname(&ours);

	const char *script =
		FORMAT(SCRIPT, ours.machine, attachment->runner.size, attachment->launch->id);

	if (is_shell && (send_all(attachment, slice_of_text(script), err) < 0 ||
			 await(attachment, READY, err) < 0 ||
			 send_all(attachment, attachment->runner, err) < 0))
		return -1;
	return await(attachment, ATTACHED_GREETING, err);
}

void attach_relay(struct attachment *attachment)
{
	enum wait_result result = relay_start(attachment->fd, &attachment->demuxer);
	struct pollfd fds[RELAY_FDS] = { 0 };

	attachment->demuxer.tail = (struct stderr_tail){ "" };
	launcher_launched("", "", 0);
	while (result == WAIT_READY)
		result = relay_step(fds, COUNT(fds), UNLIMITED, true);
	launcher_release_stream();
}

void attach_close(struct attachment *attachment)
{
	uint64_t deadline_ms = now_ms() + EXIT_TIMEOUT_MS;
	uint8_t bytes[32 * KIB];

	if (attachment->fd >= 0 && shutdown(attachment->fd, SHUT_WR) == 0)
		while (launcher_wait(&(struct pollfd){ attachment->fd, POLLIN }, 1, deadline_ms,
				     false) == WAIT_READY &&
		       read(attachment->fd, bytes, sizeof(bytes)) > 0)
			;
	fd_close(&attachment->fd);
}
