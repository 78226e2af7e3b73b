/*
 * The one way in which a launcher starts a program outside a sandbox: from fixed directories,
 * with a built environment. It ends if the launcher is killed.
 */
#pragma once

#include "broker/launch/launcher.h"

/* Each has its row of variables and rights in program.c. */
enum program_kind {
	PROGRAM_SYSTEM,
	PROGRAM_SSH,
	PROGRAM_KUBECTL,
	PROGRAM_IMAGE,
	PROGRAM_PODMAN
};

/* Zero is one that has not been started. */
struct program {
	bool heeds_stop;         /* the monitor's */
	const char *reason_mark; /* where its error output starts to give the reason; or NULL */
	int (*prepare)(const void *context, struct error *err); /* in the child; or NULL */
	const void *context;

	pid_t pid;
	int socket, errors; /* our ends, or -1 once they have closed */
	int status;         /* as a shell gives it, once it has been reaped; -1 until then */
	struct buffer output;
	struct stderr_tail tail;
};

/* In `fds`, these stand for the far ends of `errors` and `socket`. */
#define PROGRAM_ERRORS (-2)
#define PROGRAM_SOCKET (-3)

/* It gets fds[i] as i, and /dev/null for -1. Always call program_done(). */
int program_start(struct program *run, enum program_kind kind, const char *const *argv,
		  const int *fds, size_t count, struct error *err);

/* Adds to the tail what one read of `errors` gives. */
void program_read_errors(struct program *run);

/* WAIT_READY after a read of its output, and WAIT_ENDED when it has closed all. */
enum wait_result program_wait(struct program *run, uint64_t deadline_ms);

/* Sends it the signal, unless that is 0, and waits for its end. Returns its status. */
int program_reap(struct program *run, int number);

/* Kills it if it still runs. */
void program_done(struct program *run);
#define AUTO_PROGRAM __attribute__((cleanup(program_done)))

/* What the program calls the descriptor that program_run() gives it. */
#define PROGRAM_FILE "/proc/self/fd/3"

/*
 * Runs one of the system's to its end. `file` may be -1. Fails, with the end of its output, on an
 * exit status above `worst_status`; and if `heeds_stop`, as soon as the monitor says stop.
 */
int program_run(const char *const *argv, int file, int worst_status, bool heeds_stop,
		struct error *err);
