/* In a job's own process: what is executed for the arguments that its caller gave. */
#pragma once

#include "common/wire/message.h"

/* From the job's directory. They end with NULL, and last until the exec; or it is NULL itself. */
const char **program_arguments(const struct job_request *job, struct error *err);
