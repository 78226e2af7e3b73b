/* Reads the fields of a request. The results borrow from the JSON value and the arena. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

enum field_set {
	FIELDS_SANDBOX = 1,
	FIELDS_JOB = 2,
	FIELDS_SIGNAL = 4,
	FIELDS_LEASE = 8
};

struct sandbox_fields {
	struct sandbox_request request;
	json_t *files; /* paths to text; or NULL */
	bool stream;
};

struct job_fields {
	struct job_request request;
	struct slice input;
	bool input_stays_open, uses_base64, uses_shell;
};

/* Refuses any field that is in none of the sets. */
int fields_check_known(json_t *body, unsigned sets, struct error *err);

int fields_read_sandbox(json_t *body, struct sandbox_fields *fields, struct error *err);
int fields_read_job(json_t *body, struct arena *arena, struct job_fields *fields,
		    struct error *err);
int fields_read_signal(json_t *body, uint64_t *number, struct error *err);
int fields_read_lease(json_t *body, uint64_t *ttl_ms, struct error *err);
