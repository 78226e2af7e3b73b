/* Turns a model's parameters into a job. */
#pragma once

#include "supervisor/tools/arguments.h"

/* It borrows from the arena. */
struct tool_spec {
	struct arguments arguments;
	struct job_request job;
	struct arena *arena;
	struct slice input;
	bool is_raw;        /* read_file, for bytes */
	bool takes_images;  /* read_file, for a client that can show one */
	bool keeps_nothing; /* a command whose caller wants no output, which a job cannot ask for */
	uint64_t max_timeout_ms;
	uint64_t streamed; /* bytes of a command's output that its caller has had already */
	struct buffer edits;
	struct {
		const char *id;
		int64_t wait_s, offset;
	} process; /* for read_process and stop_process, which are no jobs */
};

/*
 * `spec` starts with the job's tool and cwd, `is_raw` and `takes_images`. ERR_INVALID is a
 * parameter that is missing or of the wrong type. ERR_CONFLICT is the tool's own failure, found
 * early.
 */
int spec_read(struct tool_spec *spec, const struct offer *offer, const json_t *parameters,
	      struct arena *arena, struct error *err);
void spec_done(struct tool_spec *spec);

/* Adds NAME=VALUE to a built-in tool's argv. A NULL value is for a lack of memory. */
int spec_add(struct tool_spec *spec, const char *name, const char *value, struct error *err);
