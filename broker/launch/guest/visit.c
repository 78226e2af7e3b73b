#include "broker/launch/guest/visit.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "common/base/io.h"

#define ARRIVAL_TIMEOUT_MS MINUTE_MS
#define LEAVING_TIMEOUT_MS (5 * SECOND_MS)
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

int visit_init(struct visit *visit, const struct launch *launch, struct error *err)
{
	AUTO_FD int fd = open(launch->runner_path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	*visit = (struct visit){ .launch = launch, .fd = -1 };
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "read %s", launch->runner_path);
	visit->runner.size = (size_t)status.st_size;
	visit->runner.bytes = mmap(NULL, visit->runner.size, PROT_READ, MAP_PRIVATE, fd, 0);
	return visit->runner.bytes == MAP_FAILED ? error_sys(err, "read %s", launch->runner_path)
						 : 0;
}

static int wait_for(const struct visit *visit, short events, uint64_t deadline_ms,
		    struct error *err)
{
	struct pollfd fds[] = { { .fd = visit->fd, .events = events },
				{ .fd = LAUNCHER_FD_CONTROL, .events = POLLIN } };
	uint64_t now = now_ms();

	if (now >= deadline_ms || poll(fds, COUNT(fds), (int)(deadline_ms - now)) <= 0)
		return error_set(err, ERR_UNAVAILABLE, "it did not answer in time");
	return fds[1].revents ? error_set(err, ERR_UNAVAILABLE, "the launch was cancelled") : 0;
}

static int send_all(const struct visit *visit, struct slice bytes, struct error *err)
{
	while (bytes.size) {
		if (wait_for(visit, POLLOUT, now_ms() + ARRIVAL_TIMEOUT_MS, err) < 0)
			return -1;

		ssize_t sent =
			send(visit->fd, bytes.bytes, bytes.size, MSG_DONTWAIT | MSG_NOSIGNAL);

		/* If it has gone, what it said last is the better explanation. */
		if (sent < 0 && errno != EAGAIN)
			break;
		bytes.bytes += MAX(sent, 0);
		bytes.size -= (size_t)MAX(sent, 0);
	}
	return 0;
}

/* Skips whatever comes first, such as a login script's output. Nothing follows until we speak. */
static int await(struct visit *visit, const char *line, struct slice early, struct error *err)
{
	uint64_t deadline_ms = now_ms() + ARRIVAL_TIMEOUT_MS;
	struct stderr_tail heard = { "" }, wanted = { "" };
	uint8_t bytes[32 * KIB];
	ssize_t got = (ssize_t)MIN(early.size, sizeof(bytes));

	stderr_tail_add(&wanted, (struct slice){ (const uint8_t *)line, strlen(line) });
	if (got)
		memcpy(bytes, early.bytes, (size_t)got);
	do {
		stderr_tail_add(&heard, (struct slice){ bytes, demuxer_feed(&visit->demuxer, bytes,
									    (size_t)got) });
		if (strstr(heard.text, wanted.text))
			return 0;
		if (wait_for(visit, POLLIN, deadline_ms, err) < 0)
			return -1;
	} while ((got = read(visit->fd, bytes, sizeof(bytes))) > 0);
	/* An engine reports a failed exec on standard output. */
	return error_set(
		err, ERR_UNAVAILABLE, "%s",
		stderr_tail_text(*visit->demuxer.words.text ? &visit->demuxer.words : &heard));
}

int visit_await_runner(struct visit *visit, struct slice early, struct error *err)
{
	return await(visit, ATTACHED_GREETING, early, err);
}

int visit_deliver(struct visit *visit, struct slice early, struct error *err)
{
	char script[sizeof(SCRIPT) + 256];
	struct utsname ours;

	uname(&ours);
	snprintf(script, sizeof(script), SCRIPT, ours.machine, visit->runner.size,
		 visit->launch->id);
	if (send_all(visit, (struct slice){ (const uint8_t *)script, strlen(script) }, err) < 0 ||
	    await(visit, READY, early, err) < 0 || send_all(visit, visit->runner, err) < 0)
		return -1;
	return visit_await_runner(visit, (struct slice){ 0 }, err);
}

void visit_relay(struct visit *visit)
{
	visit->demuxer.words = (struct stderr_tail){ "" };
	launcher_launched("", "", 0);
	pump_run(visit->fd, (struct slice){ (const uint8_t *)"", 0 }, &(int){ -1 }, 0,
		 &visit->demuxer, NULL);
	launcher_release_stream();
}

void visit_hang_up(struct visit *visit)
{
	uint64_t deadline_ms = now_ms() + LEAVING_TIMEOUT_MS;
	struct pollfd far = { .fd = visit->fd, .events = POLLIN };
	uint8_t bytes[32 * KIB];

	if (visit->fd >= 0 && shutdown(visit->fd, SHUT_WR) == 0)
		while (now_ms() < deadline_ms &&
		       (poll(&far, 1, 100) == 0 || read(visit->fd, bytes, sizeof(bytes)) > 0))
			;
	fd_close(&visit->fd);
}
