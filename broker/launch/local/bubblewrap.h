/* Starts bubblewrap in a new cgroup, and sees it to its end. */
#pragma once

#include "broker/launch/local/layout.h"

struct bubblewrap {
	const struct launch *launch;
	struct cgroup cgroup;
	struct error trouble; /* with the cgroup */
	struct layout layout;
	const char *path;
	const struct program *program;
	pid_t pid;
	int errors; /* its standard error, which closes when all in it have gone */
	struct stderr_tail words;
};

/* `program` is NULL for the runner. Always call bubblewrap_done(). */
int bubblewrap_prepare(struct bubblewrap *box, const struct launch *launch,
		       const struct program *program, struct error *err);

/* In `fds`, this stands for the writing end of `errors`. */
#define BUBBLEWRAP_ERRORS (-2)

/* It gets fds[i] as i, and the launcher lets go of the stream. */
int bubblewrap_start(struct bubblewrap *box, int *fds, size_t count, struct error *err);

/* After this nothing of it runs. */
void bubblewrap_end(struct bubblewrap *box, bool must_kill, struct error *cause);
void bubblewrap_done(struct bubblewrap *box);

json_t *bubblewrap_describe(const struct launch *launch, const struct program *program);
