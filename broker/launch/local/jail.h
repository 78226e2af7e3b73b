/* The namespaces and the cgroup of a local sandbox, and their first process, from start to end. */
#pragma once

#include "broker/launch/local/root.h"
#include "broker/launch/program.h"

/* Zero is one that has not been prepared. */
struct jail {
	const struct launch *launch;
	const struct payload *payload; /* NULL for the runner */
	struct owners owners;
	bool holds_parts; /* given: for snapshots */
	int image_record; /* given, with that */
	struct cgroup cgroup;
	struct layout layout;
	struct program run;
};

/* `image` is a record, or NULL. Always call jail_done(). */
int jail_prepare(struct jail *jail, const json_t *image, struct error *err);

/* As program_start(). The launcher lets go of the stream, and of most of its rights. */
int jail_start(struct jail *jail, const int *fds, size_t count, struct error *err);

/* Kills it, unless its standard error has closed. After this nothing of it runs. */
void jail_end(struct jail *jail, struct error *cause);
void jail_done(struct jail *jail);
