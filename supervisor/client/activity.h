/*
 * Each tenant's latest jobs and refusals, for GET /v1/activity. It is a convenience in memory; the
 * audit log is the record.
 */
#pragma once

#include "common/base/text.h"
#include "common/wire/message.h"

#define ACTIVITY_KEPT 32

struct past_job {
	uint64_t serial; /* 0 in a place that is empty */
	uint64_t started_unix_ms, tool;
	char sandbox[NAME_MAX_LENGTH + 1], command[JOB_SUMMARY_MAX];
	enum {
		PAST_RUNNING,
		PAST_ENDED,
		PAST_REFUSED
	} state;
	uint64_t status, exit_code, signal, wall_ms;
};

struct past_refusal {
	uint64_t unix_ms; /* 0 in a place that is empty */
	enum error_code code;
	char request[JOB_SUMMARY_MAX], message[JOB_SUMMARY_MAX];
};

/* Two rings. The newest of each lies just before its count. */
struct activity {
	uint64_t tenant, used_ms;
	size_t job_count, refusal_count;
	struct past_job jobs[ACTIVITY_KEPT];
	struct past_refusal refusals[ACTIVITY_KEPT];
};

/* NULL if it has none. */
const struct activity *activity_of(uint64_t tenant);

/* Zero is one for no job. */
struct activity_mark {
	struct past_job *job;
	uint64_t serial;
};

struct activity_mark activity_note_job(uint64_t tenant, const char *sandbox,
				       const struct job_request *job);

/* Takes the message that ended its call. The job may have been forgotten by then. */
void activity_note_end(struct activity_mark mark, const struct msg *ending);

void activity_note_refusal(uint64_t tenant, const char *method, const char *path,
			   const struct error *err);

/* The start of a command line, without the shell if it is a shell's. */
void activity_summarize(struct strings argv, char summary[static JOB_SUMMARY_MAX]);
