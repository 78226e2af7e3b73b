/*
 * Calls to a cluster, each a run of kubectl, which knows kubeconfigs and their sign-in plugins.
 * Every wait and every answer is bounded here: --request-timeout would turn off the credentials
 * that kubectl finds when it runs in a pod itself.
 */
#pragma once

#include "broker/launch/launcher.h"

struct kubectl {
	pid_t pid;
	int stream, errors; /* its standard input and output, and its standard error */
	struct buffer output;
	struct stderr_tail words;
	bool heeds_stop; /* the broker's */
};

#define KUBECTL_IDLE                                                                               \
	{                                                                                          \
		.stream = -1, .errors = -1                                                         \
	}

/* `args` ends with NULL. It gets `stream`, or with -1 a socket to us. Always call kubectl_done().
 */
int kubectl_start(struct kubectl *run, const struct cluster *cluster, const char *const *args,
		  int stream, struct error *err);
void kubectl_done(struct kubectl *run);

#define AUTO_KUBECTL __attribute__((cleanup(kubectl_done)))

enum kubectl_news {
	KUBECTL_OUTPUT,
	KUBECTL_QUIET, /* until the deadline */
	KUBECTL_ENDED,
	KUBECTL_STOPPED,
	KUBECTL_FLOODED
};

enum kubectl_news kubectl_wait(struct kubectl *run, uint64_t deadline_ms);

/* Says why there is no more output, after any news but the first. Returns -1. */
int kubectl_explain(struct kubectl *run, enum kubectl_news news, struct error *err);

/* In a call that the API server has refused, these stand for its reason. */
#define REFUSED_AS_MISSING ERR_NOT_FOUND
#define REFUSED_AS_EXISTING ERR_CONFLICT
#define REFUSED_BY_QUOTA ERR_OVER_QUOTA

/* These two run it to its end, whatever the broker says. After this one, `run` has the output. */
int kubectl_call(struct kubectl *run, const struct cluster *cluster, const char *const *args,
		 uint64_t timeout_ms, struct error *err);

/* `path` lies below the namespace. With a body it makes an object. Returns the answer, or NULL. */
json_t *kubectl_ask(const struct cluster *cluster, const char *path, const json_t *body,
		    uint64_t timeout_ms, struct error *err);

/* The whole path in the API, for `get --raw`. */
void kubectl_locate(const struct cluster *cluster, const char *path, char whole[static PATH_MAX]);

#define KUBECTL_TIMEOUT_MS (45 * SECOND_MS)

/* Descends through members, as in json_at(pod, "status", "phase"). */
#define json_at(object, ...) json_descend((object), (const char *const[]){ __VA_ARGS__, NULL })
#define text_at(object, ...) (json_string_value(json_at((object), __VA_ARGS__)) ?: "")

const json_t *json_descend(const json_t *object, const char *const *keys);
