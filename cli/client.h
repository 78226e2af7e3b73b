/* HTTP requests to a server, through libcurl. Each is blocking, and any thread may make one. */
#pragma once

#include <stdatomic.h>

#include "cli/options.h"
#include "common/base/json.h"

#define SYSTEM_SOCKET "/run/cordon/cordon.sock"

struct request {
	const char *method;
	const char *sandbox; /* puts /v1/sandboxes/ID before the path */
	const char *path;
	const char *file;       /* the value of ?path= */
	const char *more_query; /* follows that as it is */
	const json_t *json;     /* the body; or */
	struct slice json_text; /* the same, as it was received; or */
	const int *upload_fd;   /* a body that is read to its end */
	/* A success's body goes to one of these, or nowhere. */
	json_t **answer;
	const int *download_fd;
	uint64_t download_max; /* 0 for no limit */
	int (*on_event)(void *context, const char *name, json_t *data, struct error *err);
	/* For what follows a raw event, in any number of pieces. */
	int (*on_bytes)(void *context, const char *name, struct slice bytes, struct error *err);
	void *context;

	const char *const *headers;      /* more of them, ending with NULL */
	bool takes_any_status;           /* `answer` gets any JSON that comes, or stays NULL */
	const atomic_bool *is_cancelled; /* looked at about once a second */
};

/* `url` is http://..., https://... or unix:PATH; with NULL, the usual server. */
int client_init(const char *url, struct error *err);

/* A refusal comes back as the server's own code and message. */
int client_send(const struct request *request, struct error *err);

/* Prints a pull's progress, and turns an `error` event into an error. For on_event to end with. */
int client_common_event(const char *name, json_t *data, struct error *err);

/* Adds the fields that the sandbox flags stand for. */
int client_add_sandbox_fields(json_t *body, const struct options *options, struct error *err);

/* As json_object_set_new() with text, which JSON needs to be UTF-8. NULL sets nothing. */
int client_set_text(json_t *object, const char *key, const char *text, struct error *err);

/* 0 sets nothing. */
void client_set_number(json_t *object, const char *key, uint64_t value);

int client_print_json(const json_t *value);

/* Says on standard error if the job's sandbox had to be started again. */
void client_report_notice(const json_t *job);
