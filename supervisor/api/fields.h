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
	FIELDS_CONNECT = 64,
	FIELDS_LIMITS = 128,
	FIELDS_MOVE = 256,
	FIELDS_PATH = 512,
	FIELDS_SNAPSHOT = 1024,
	FIELDS_FORK = 2048,
	FIELDS_CELL = 4096,
	FIELDS_PREVIEW = 8192
};

/* What was not given is zero. */
struct fields {
	struct sandbox_request sandbox; /* its ttl_ms is a lease's too */
	json_t *files;                  /* paths to text */
	struct job_request job;         /* also holds any route's stream, port, rows and columns */
	struct file_request file;
	struct slice input;
	const char *language, *context; /* a cell's */
	uint64_t encoding;
	uint64_t max_kept;  /* a background job's max_output_bytes */
	uint64_t host_port; /* to publish on, or where a connection's caller listens */
	uint64_t protocol, signal;
	bool input_stays_open, uses_shell;
};

enum protocol {
	PROTOCOL_TCP,
	PROTOCOL_UDP
};

/* Refuses any field that is in none of the sets. */
int fields_read(json_t *body, unsigned sets, struct arena *arena, struct fields *fields,
		struct error *err);
