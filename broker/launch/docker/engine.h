/* A blocking client of Docker's Engine API, which Podman speaks too. Every wait is bounded. */
#pragma once

#include "broker/launch/program.h"

struct engine {
	const char *socket;
	char version[16]; /* "/v1.44", once negotiated */
	bool is_podman;
	bool is_ours;                 /* it runs as our own user, who is not root */
	char podman_socket[PATH_MAX]; /* if the launch names none: this user's, or the service's */
	char service_dir[PATH_MAX];   /* of a Podman for this launch alone; or empty */
	struct program service;
};

struct engine_request {
	const char *method, *path;
	const json_t *body;
	struct slice archive;  /* a body that is not JSON */
	const char *header;    /* one more, with its CRLF */
	bool is_podmans_own;   /* in its native API */
	bool upgrade;          /* take the connection over */
	bool interruptible;    /* give up if the monitor says stop */
	uint64_t timeout_ms;   /* for each read; 0 for the usual */
	const char *slow_work; /* reported while the engine is silent, if that may be for minutes */
};

/* For a format: filters={"KEY":["VALUE"]}. */
#define ENGINE_FILTER(key, value) "filters=%%7B%%22" key "%%22:%%5B%%22" value "%%22%%5D%%7D"

struct engine_reply {
	int fd, status;
	struct engine_request request;
	char *head;
	struct buffer body; /* what has been read past the headers */
};

void engine_reply_done(struct engine_reply *reply);
#define AUTO_REPLY __attribute__((cleanup(engine_reply_done)))

/* Finds the launch's engine and agrees on a version. Always call engine_done(). */
int engine_init(struct engine *engine, const struct launch *launch, struct error *err);
void engine_done(struct engine *engine);
#define AUTO_ENGINE __attribute__((cleanup(engine_done)))

static inline bool engine_succeeded(int status)
{
	return status >= 200 && status < 400;
}

/* Sends the request and reads the headers. A refusal fails. `reply` must start with an fd of -1. */
int engine_open(const struct engine *engine, struct engine_request request,
		struct engine_reply *reply, struct error *err);

/* The same, but returns only the connection. After an upgrade, none of its stream has been read. */
int engine_connect(const struct engine *engine, struct engine_request request, struct error *err);

/* Adds to `body`. 1 if it read something, and 0 at the end. */
int engine_read(struct engine_reply *reply, struct error *err);

/* For streams of JSON lines: 1 with a value that the caller owns, or 0 at the end. */
int engine_next_value(struct engine_reply *reply, json_t **value, struct error *err);

/*
 * A whole exchange. Returns the HTTP status, or -1 if there was none; for 400 and over, `err` has
 * the engine's message. If `answer` is not NULL, it gets the body of a success.
 */
int engine_call(const struct engine *engine, struct engine_request request, json_t **answer,
		struct error *err);
