/* What the routes about jobs share: how one is found, and how its output and result are shown. */
#pragma once

#include "supervisor/api/fields.h"
#include "supervisor/jobs/handle.h"

/* control.c. The job that the path names; if there is none, it has answered. */
struct handle *control_find(struct exchange *exchange);

/* jobs.c */
extern const char *const stream_names[2];

json_t *output_to_json(enum encoding encoding, struct slice bytes);

/* With the two outputs left empty. */
json_t *result_to_json(const struct job_result *result, bool uses_shell);

/* output.c. Any job's state, without its output. */
json_t *handle_to_json(struct handle *handle);

/* Answers for a job that is not the caller's. An admin, who can list it, is told why. */
void output_refuse_missing(struct exchange *exchange);
