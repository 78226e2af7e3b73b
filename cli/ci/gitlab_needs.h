/* What GitLab's scripts need of a sandbox. Without a check, they fail late and obscurely. */
#pragma once

#include "cli/ci/gitlab_job.h"

/* Finds the first of bash and sh that the image has. */
#define GITLAB_SHELL "exec \"$(command -v bash || echo sh)\" \"$0\""

/* Names all that is lacking. ERR_INVALID if only another image would help. */
int gitlab_check_needs(const struct gitlab_job *job, const json_t *sandbox, struct error *err);
