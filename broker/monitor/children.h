/* The monitor's children. It never waits for one: it hears of each one's end from the loop. */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "common/wire/backend.h"
#include "common/wire/message.h"

enum program {
	PROGRAM_SETUP,
	PROGRAM_CORE,
	PROGRAM_STORE,
	PROGRAM_SUPERVISOR,
	PROGRAM_PROXY,
	PROGRAM_LAUNCHER, /* add an enum backend */
	PROGRAM_COUNT = PROGRAM_LAUNCHER + BACKEND_COUNT,
	PROGRAM_INSTALLED_SETUP /* whichever build's that is by now */
};

/* Zero, but for `on_exit`, is one that is not running. */
struct child {
	LIST_ENTRY(child) entry;
	pid_t pid;
	enum program kind;                                /* PROGRAM_LAUNCHER for every backend's */
	void (*on_exit)(struct child *child, int status); /* may free it */
	struct event *deadline;
	uint64_t deadline_ms;
	bool was_killed;
	struct event *log; /* if it has one of its own */
	size_t logged;
};

/* Holds the executables open, so that they stay of this build when an upgrade replaces them. */
int children_init(struct error *err);

/*
 * `args` follow the program's name. As its standard error, CHILD_LOG is a pipe whose lines are
 * marked and bounded, for a child that reads what anyone may send.
 */
#define CHILD_LOG (-2)

int child_start(struct child *child, enum program program, const char *const *args, int *fds,
		size_t count, struct error *err);

/* For a launcher that the last build started. */
int child_adopt(struct child *child, pid_t pid, struct error *err);

/* Kills it if it is still there after so long, unless an earlier deadline stands. */
void child_limit(struct child *child, uint64_t timeout_ms);

/* Both take a bit for each kind. Those that are dismissed get a moment to finish. */
size_t children_count(unsigned kinds);
void children_dismiss(unsigned kinds);
void children_retire_proxies(void);

void children_reap(void);

/* A run of cordon-setup, for what could block. */
struct task {
	struct child child; /* first, so that the one can stand for the other */
	int output;         /* a journal; or after a failure, its cause */
	void (*on_done)(struct task *task, const struct error *failure); /* may free it */
	uint64_t request_id, core_number;
};

int task_start(struct task *task, enum program program, const char *const *args, int input,
	       uint64_t timeout_ms, struct error *err);

/* Answers the request that it was started for, unless that core has gone. */
void task_answer(const struct task *task, struct msg answer);
