/*
 * Calls to a cluster, each a run of kubectl, which knows kubeconfigs and their sign-in plugins.
 * Every wait and every answer is bounded here: --request-timeout would turn off the credentials
 * that kubectl finds when it runs in a pod itself.
 */
#pragma once

#include "broker/launch/program.h"

/* `args` ends with NULL. `stream` is for its standard input and output. */
int kubectl_start(struct program *run, const struct cluster *cluster, const char *const *args,
		  int stream, struct error *err);

/* In a call that the API server has refused, these stand for its reason. */
#define REFUSED_AS_MISSING ERR_NOT_FOUND
#define REFUSED_AS_EXISTING ERR_CONFLICT
#define REFUSED_BY_QUOTA ERR_OVER_QUOTA

/* These run it to its end, whatever the monitor says. After this one, `run` has the output. */
int kubectl_call(struct program *run, const struct cluster *cluster, const char *const *args,
		 const json_t *body, uint64_t timeout_ms, struct error *err);

/* `path` lies below the namespace. With a body it makes an object. Returns the answer, or NULL. */
json_t *kubectl_ask(const struct cluster *cluster, const char *path, const json_t *body,
		    uint64_t timeout_ms, struct error *err);

/* One that is missing counts as deleted. */
int kubectl_delete(const struct cluster *cluster, const char *kind, const char *name, bool waits,
		   struct error *err);

/* The whole path in the API, for `get --raw`. */
#define KUBECTL_PATH(cluster, path) FORMAT("/api/v1/namespaces/%s/%s", (cluster)->namespace, (path))

#define KUBECTL_TIMEOUT_MS (45 * SECOND_MS)
