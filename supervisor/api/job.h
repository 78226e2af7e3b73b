/* What the routes about jobs share: how one is found, and how its output and result are shown. */
#pragma once

#include "supervisor/jobs/handle.h"

/* jobs.c */
extern const char *const stream_names[2];

/* With the two outputs left empty. */
json_t *result_to_json(const struct job_result *result, bool uses_shell);

/* output.c. Any job's state, without its output. */
json_t *handle_to_json(struct handle *handle);

/* The job that the path names. If it is not the caller's, it has answered, and returns NULL. */
struct handle *output_find_job(struct exchange *exchange);
