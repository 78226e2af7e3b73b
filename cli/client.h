/* HTTP requests to a server, through libcurl. Each is blocking, and any thread may make one. */
#pragma once

#include <stdatomic.h>

#include "cli/json.h"
#include "cli/misc.h"

#define SYSTEM_SOCKET "/run/cordon/cordon.sock"

struct request {
	const char *method;
	const char *sandbox;    /* puts /v1/sandboxes/ID before the path */
	const char *job;        /* and /jobs/ID after that */
	const char *path;       /* may be NULL, or have a query */
	const char *file;       /* the value of `path` in the query */
	const json_t *json;     /* the body; or */
	struct slice json_text; /* the same, as it was received; or */
	const int *fd; /* a body that is read to its end. With GET, the reply goes there instead. */
	/* Otherwise a success's body goes to `answer`, to on_event(), or nowhere. */
	json_t **answer;
	uint64_t download_max; /* 0 for no limit */
	/* A pull's progress is printed first, and an `error` event fails the request instead. */
	int (*on_event)(void *context, const char *name, json_t *data, struct error *err);
	/* For what follows a raw event, in any number of pieces. */
	int (*on_bytes)(void *context, const char *name, struct slice bytes, struct error *err);
	void *context;

	const char *const *headers;      /* more of them, ending with NULL */
	bool takes_any_status;           /* `answer` gets any JSON that comes, or stays NULL */
	const atomic_bool *is_cancelled; /* looked at about once a second */
	long timeout_s;                  /* 0 for none */
};

/* Overrides CORDON_URL or the default. `url` must last as long as it is in use. */
void client_use(const char *url);

/* A refusal comes back as the server's own code and message. */
int client_send(const struct request *request, struct error *err);

/* The same for a request with JSON or nothing each way. `sandbox` and `body` may be NULL. */
int client_tell(const char *method, const char *sandbox, const char *path, const json_t *body,
		struct error *err);
json_t *client_ask(const char *method, const char *sandbox, const char *path, const json_t *body,
		   struct error *err);
