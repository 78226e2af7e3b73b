/* Starts a call's process: a job's program, or a copy of the runner for files and tools. */
#pragma once

#include "common/wire/message.h"

/*
 * Memory shared with the child, which says here why it failed. Unlike a pipe it needs no reading
 * while the child may be stopped. Other jobs may reach it through the child, so it is untrusted.
 */
struct report {
	uint8_t failed;
	uint8_t input_is_whole; /* set by the runner: the end of the pipe is not an accident */
	uint8_t code;
	char message[ERROR_MESSAGE_MAX];
};

struct child {
	pid_t pid; /* 0 once reaped */
	uint64_t marker;
	int fds[STREAM_COUNT]; /* our ends, non-blocking; -1 where there is none */
	bool has_terminal;
	int terminal; /* its side; held, or a job that closed its own would be hung up */
	struct report *report;
};

/* Prepares what every child inherits: the environment, HOME and the directory. */
void child_init(bool lacks_memory_cgroup);

/* Does again the part of that which a reset undoes. */
int child_renew(struct error *err);

/* `request` is RUN_JOB or RUN_FILE. Never waits for the child. */
int child_start(struct child *child, const struct msg *request, struct error *err);

/*
 * Forks the next job's process ahead, if the sandbox has no process at all. The next call takes or
 * ends it, so no job ever meets it.
 */
void child_make_spare(void);
void child_end_spare(void);

/* For each pid that is reaped. */
void child_note_reaped(pid_t pid);

/* After it has ended: whether it reported a failure, and which. */
bool child_failed(const struct child *child, struct error *err);
