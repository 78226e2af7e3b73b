/* Starts bubblewrap in a new cgroup, and sees it to its end. */
#pragma once

#include "broker/launch/local/layout.h"
#include "broker/launch/program.h"

struct bubblewrap {
	const struct launch *launch;
	struct cgroup cgroup;
	struct layout layout;
	const struct payload *payload;
	struct program run;
};

/* `payload` is NULL for the runner. Always call bubblewrap_done(). */
int bubblewrap_prepare(struct bubblewrap *box, const struct launch *launch,
		       const struct payload *payload, struct error *err);

/* As program_start(). The launcher lets go of the stream, and of most of its rights. */
int bubblewrap_start(struct bubblewrap *box, const int *fds, size_t count, struct error *err);

/* Kills it, unless its standard error has closed. After this nothing of it runs. */
void bubblewrap_end(struct bubblewrap *box, struct error *cause);
void bubblewrap_done(struct bubblewrap *box);

json_t *bubblewrap_describe(const struct launch *launch, const struct payload *payload);
