/*
 * A job that a client is waiting for. jobs.c runs it, and control.c lets other requests
 * reach it.
 */
#pragma once

#include <sys/queue.h>

#include "supervisor/api/provision.h"

#define JOB_ID_LENGTH 16

struct job {
	struct provision provision; /* used by /v1/run */
	struct exchange *exchange;
	json_t *body;
	struct arena arena;
	struct job_fields fields;
	/* Collected output; or in a stream, the start of a character that is not yet whole. */
	struct buffer outputs[2];
	bool lost_output; /* to the tenant's budget */

	/* Only a streamed job has an id, since only its caller could learn one in time. */
	LIST_ENTRY(job) entry;
	char id[JOB_ID_LENGTH + 1];
	char sandbox_id[NAME_MAX_LENGTH + 1], sandbox_name[NAME_MAX_LENGTH + 1];
	struct exchange *feeder; /* the request that is writing its input, or NULL */
};

/* Gives the job an id that its tenant can find it by. */
void control_register(struct job *job, const struct sandbox_info *sandbox);

/* The job is over. Safe to repeat, and on one that was never registered. */
void control_unregister(struct job *job);
