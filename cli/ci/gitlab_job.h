/* What GitLab Runner says of a job in JOB_RESPONSE_FILE. A job can forge every CUSTOM_ENV_
 * variable. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

struct gitlab_job {
	char sandbox[NAME_MAX_LENGTH + 1]; /* the same in each stage, and in no other job */
	const char *image;                 /* NULL if it names none */
	const char *server;                /* GitLab's HOST:PORT */
	uint64_t timeout_ms;
	bool has_services, needs_git;
};

int gitlab_job_read(struct gitlab_job *job, struct error *err);
