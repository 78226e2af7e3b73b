/* Sandboxes, ports, jobs and their results, as the API shows them. */
#pragma once

#include "supervisor/jobs/handle.h"

/* Takes a SANDBOX, a SNAPSHOT, a TOKEN, a PORT or a PROGRESS. */
json_t *answer_to_json(const struct msg *msg);

/* With the two outputs left empty. */
json_t *result_to_json(const struct job_result *result, bool uses_shell);

/* Any job's state, without its output. */
json_t *handle_to_json(struct handle *handle);

json_t *labels_to_json(struct strings labels);
json_t *cpus_to_json(uint64_t millicpus);
json_t *number_if(bool is_known, uint64_t value);

/* Null for UNLIMITED. */
json_t *time_to_json(uint64_t unix_ms);
