/*
 * One HTTP request and its reply, turned from libmicrohttpd's calling-until-done into plain events.
 * The body stays unread until exchange_accept(), and a reply may be given at any time.
 */
#pragma once

#include <microhttpd.h>

#include "common/base/json.h"
#include "supervisor/client/call.h"
#include "supervisor/http/connections.h"
#include "supervisor/http/workers.h"

/* How long a client may say or read nothing, outside a stream. */
#define EXCHANGE_TIMEOUT_S 30

struct exchange;

/* Answers with an error, in the shape that one of the protocols has for them. */
typedef void exchange_refuser(struct exchange *exchange, const struct error *err);

typedef void exchange_action(struct exchange *exchange);

/* Gets each answer to the exchange's call. */
typedef void exchange_listener(struct exchange *exchange, const struct msg *msg);

/* How a job's output is written in JSON. */
enum encoding {
	ENCODING_UTF8,
	ENCODING_BASE64,
	ENCODING_RAW /* only in a stream */
};

struct exchange {
	struct connection *connection;
	const char *method, *path;
	const char *allowed_origin; /* or NULL */

	/* For the route's handler. */
	const struct route *route;
	exchange_refuser *refuse; /* NULL for the API's own shape */
	char sandbox[NAME_MAX_LENGTH + 1], job[NAME_MAX_LENGTH + 1];
	bool listener_takes_errors;
	struct call call;
	exchange_listener *listener;
	struct buffer body;
	uint64_t body_max;
	struct decoder *decoder;     /* if the body is compressed */
	exchange_action *parse_body; /* offloaded when the body has ended, before on_body_end */
	json_t *parsed;              /* the body as JSON; if NULL, `parse_error` says why */
	struct error parse_error;
	struct fields *fields; /* what that holds, if the route lists any */
	/* When the core last accepted the key, and under which of the settings. */
	uint64_t authorized_ms, authorized_generation;
	uint64_t valid_ms; /* what a preview's token then had left */
	unsigned wakes;    /* how often it has waited for a stopped sandbox */
	enum encoding encoding;
	struct offer offer; /* if that came with one, it names a sandbox */
	struct arena arena; /* outlasts on_close, so the state may be in it */
	void *state;
	json_t *collected;        /* of the core's answers, for the reply */
	struct buffer outputs[2]; /* a job's, as far as they are held for the reply */

	/* The handler's callbacks. Any of them may be NULL. */
	/* Returns how many bytes it took. After fewer than all, it must call exchange_wake(). */
	size_t (*on_body)(struct exchange *exchange, struct slice bytes);
	exchange_action *on_authenticated, *on_body_end;
	/* However the exchange ends. Its call has been abandoned by then. */
	exchange_action *on_close;
	/* Asked before each of the first two. After false, it must answer or wake it. */
	bool (*may_proceed)(struct exchange *exchange);
	/*
	 * For a handler that waits with no call. After the body: it has been woken, or its client
	 * has read nearly all of its stream.
	 */
	exchange_action *on_wake;

	/* For request.c: what it has of a job and a sandbox, which on_abandon gives up. */
	struct handle *handle;
	const char *notice; /* if the sandbox is not the one that ran the caller's last job */
	bool owns_sandbox;
	bool holds_job; /* the one that it watches waits for `read_to`, so that it misses nothing */
	exchange_action *on_abandon;

	/* For background_watch(). NULL again if the job is forgotten. */
	struct background *watched;
	LIST_ENTRY(exchange) watcher;
	uint64_t read_to;             /* in that job's output */
	exchange_action *on_watching; /* for watch.c */
	struct upload *upload;        /* for upload.c */
	struct turn *turn;            /* for turn.c, with the next */
	exchange_action *end_turn;

	enum {
		PHASE_HEADERS,
		PHASE_BODY,
		PHASE_REPLY
	} phase;
	bool is_accepted, is_suspended, may_be_silent, sends_events;
	struct event *pause; /* a timer that wakes it */
	uint64_t charged, charged_for_stream, discarded;
	unsigned status;         /* 0 until there is a reply */
	bool body_may_never_end; /* as a job's input from a terminal */
	bool may_end_in_error;   /* a stream that fails ends with a trailer, and is not cut */
	struct MHD_Response *response;
	struct slice reply_body; /* the response owns it */
	enum {
		STREAM_NONE,
		STREAM_OPEN,
		STREAM_ENDED,
		STREAM_BROKEN
	} stream;
	struct buffer unsent;
	struct event *upgraded[2]; /* for upgrade.c: the socket is readable, or writable */
	/* If set, it gets what the client sends in the call's place, and nothing when it is woken.
	 */
	void (*on_upgraded)(struct exchange *exchange, struct slice bytes);

	/* What exchange_offload() was given; `then` is NULL if there is nothing. */
	struct task task;
	exchange_action *then;
	bool is_with_worker;
	bool takes_multipart;

	/* For reply.c: a reply that is yet to be written out. */
	struct draft {
		const char *type;
		json_t *value;
		bool has_outputs;
		char *text;
		size_t size, charged;
	} draft;
};

/* For server.c. */
struct exchange *exchange_new(struct connection *connection, const char *method, const char *path);
void exchange_free(struct exchange *exchange);
enum MHD_Result exchange_suspend(struct exchange *exchange);
/* Returns whether it has set the timer. */
bool exchange_pause_if_over_share(struct exchange *exchange);

/* NULL if absent. */
const char *exchange_header(const struct exchange *exchange, const char *name);
/* NULL if absent or empty. */
const char *exchange_setting(const struct exchange *exchange, const char *name);

/* UNLIMITED if the body comes in chunks. */
uint64_t exchange_declared_size(const struct exchange *exchange);

/* Cancels its call, and gives up what that has made. Safe to repeat. */
void exchange_abandon(struct exchange *exchange);

/* Starts reading the body. */
void exchange_accept(struct exchange *exchange);
void exchange_wake(struct exchange *exchange);

/*
 * For work that takes time in proportion to `size` bytes: runs `work`, and `then` unless the client
 * has gone. If it is large, both come later, and `work` on another thread. It may touch only what
 * the loop leaves alone meanwhile, and so must not answer. The exchange outlasts it.
 */
void exchange_offload(struct exchange *exchange, uint64_t size, exchange_action *work,
		      exchange_action *then);

/* Returns its call's credit, now or once its tenant is within its share of time. */
void exchange_return_credit(struct exchange *exchange);

/* Lets the client be silent for as long as it likes, as one feeding or following a job may. */
void exchange_allow_silence(struct exchange *exchange, bool may_be_silent);

/* Counts buffered bytes against the tenant until the exchange ends. */
int exchange_charge(struct exchange *exchange, uint64_t size, struct error *err);

/* Only the first reply counts. Takes `body`, which is from malloc() or NULL. */
void exchange_reply(struct exchange *exchange, unsigned status, const char *type, char *body,
		    size_t size);
/* Claims the reply. `write`, which is offloaded, makes the draft's text. */
void exchange_reply_drafted(struct exchange *exchange, unsigned status, uint64_t size,
			    exchange_action *write);
/* A 200, of static bytes. */
void exchange_reply_constant(struct exchange *exchange, const char *type, struct slice body);
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* A 200 that is written as it comes. The call's credit is returned as the client reads it. */
void exchange_stream_open(struct exchange *exchange, const char *type);
/* The same with another's status, and no header yet. `size` may be UNLIMITED. */
void exchange_stream_open_as(struct exchange *exchange, unsigned status, uint64_t size);
void exchange_stream_write(struct exchange *exchange, const void *bytes, size_t size);

/* Unless it `is_whole`, the connection is cut, so that the client sees that it is incomplete. */
void exchange_stream_end(struct exchange *exchange, bool is_whole);
