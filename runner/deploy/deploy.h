/*
 * The Docker tools. Each is a job in a VM that runs the `docker` command there, so none can do what
 * a job's shell could not. common/wire/tools.h has the form of their answers.
 */
#pragma once

#include "common/wire/message.h"

/* In the call's working directory. */
int deploy_run(const struct job_request *job, struct error *err);
