/* Reads the fields of a request. The results borrow from the JSON value and the arena. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

enum field_set {
	FIELDS_SANDBOX = 1,
	FIELDS_JOB = 2,
	FIELDS_SIGNAL = 4,
	FIELDS_LEASE = 8,
	FIELDS_SIZE = 16,
	FIELDS_PORT = 32,
	FIELDS_CONNECT = 64
};

struct sandbox_fields {
	struct sandbox_request request;
	json_t *files; /* paths to text; or NULL */
	bool stream;
};

enum encoding {
	ENCODING_UTF8,
	ENCODING_BASE64,
	ENCODING_RAW /* only in a stream */
};

struct job_fields {
	struct job_request request;
	struct slice input;
	enum encoding encoding;
	uint64_t max_kept;  /* a background job's max_output_bytes */
	uint64_t host_port; /* where a connection's caller listens, or 0 */
	bool input_stays_open, uses_shell;
};

/* Refuses any field that is in none of the sets. */
int fields_check_known(json_t *body, unsigned sets, struct error *err);

int fields_read_sandbox(json_t *body, struct sandbox_fields *fields, struct error *err);
int fields_read_job(json_t *body, struct arena *arena, struct job_fields *fields,
		    struct error *err);
int fields_read_signal(json_t *body, uint64_t *number, struct error *err);
int fields_read_lease(json_t *body, uint64_t *ttl_ms, struct error *err);
int fields_read_size(json_t *body, struct terminal_size *size, struct error *err);
int fields_read_port(json_t *body, struct msg *request, struct error *err);
int fields_read_connect(json_t *body, struct job_fields *fields, struct error *err);
