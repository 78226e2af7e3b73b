#include "broker/monitor/logger.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "common/base/io.h"
#include "common/base/log.h"

#define PIPE_SIZE MIB
#define LAST_LINES_S 2

int logger_stderr = STDERR_FILENO;

static pthread_t thread;
static atomic_bool is_stopping;

/* The core may be hostile, so each line is made plain text again. */
static void *copy_lines(void *pipe)
{
	char line[PIPE_BUF + 1];

	while (fgets(line, sizeof(line), pipe) && !(*line == '\n' && is_stopping)) {
		line[strcspn(line, "\n")] = '\0';
		if (*line)
			log_line_to(logger_stderr, line);
	}
	fclose(pipe);
	return NULL;
}

int logger_start(struct error *err)
{
	AUTO_FD int real = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	sigset_t all, usual;
	FILE *pipe;
	int ends[2];

	if (real < 0 || pipe2(ends, O_CLOEXEC) < 0 || fd_set_nonblocking(ends[1]) < 0 ||
	    !(pipe = fdopen(ends[0], "r")))
		return error_sys(err, "start the log");
	is_stopping = false;
	fcntl(ends[1], F_SETPIPE_SZ, PIPE_SIZE);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &usual);
	errno = pthread_create(&thread, NULL, copy_lines, pipe);
	pthread_sigmask(SIG_SETMASK, &usual, NULL);
	if (errno)
		return error_sys(err, "start the log's thread");
	logger_stderr = fd_take(&real);
	log_never_waits = true;
	dup2(ends[1], STDERR_FILENO);
	return close(ends[1]);
}

void logger_stop(void)
{
	const struct timespec deadline = { time(NULL) + LAST_LINES_S };

	if (logger_stderr == STDERR_FILENO)
		return;
	is_stopping = true;
	if (write(STDERR_FILENO, "\n", 1) == 1)
		pthread_timedjoin_np(thread, NULL, &deadline);
	dup2(logger_stderr, STDERR_FILENO);
}
