/* Runs a cell on its context's Jupyter kernel, which stays in the sandbox between jobs. */
#pragma once

#include "common/base/error.h"
#include "common/wire/message.h"

/* In the job's process. It exits with 1 if the cell raised an error. */
int cell_run(const struct job_request *job, struct error *err);
