#include "broker/launch/kubectl.h"

#include <sys/socket.h>

#define ARGS_MAX 24

int kubectl_start(struct program *run, const struct cluster *cluster, const char *const *args,
		  int stream, struct error *err)
{
	const char *argv[ARGS_MAX] = { cluster->kubectl, "--namespace", cluster->namespace };
	size_t count = 3;

	if (*cluster->kubeconfig) {
		argv[count++] = "--kubeconfig";
		argv[count++] = cluster->kubeconfig;
	}
	if (*cluster->context) {
		argv[count++] = "--context";
		argv[count++] = cluster->context;
	}
	while (*args && count < ARGS_MAX - 1)
		argv[count++] = *args++;
	run->reason_mark = "Error from server";
	if (program_start(run, PROGRAM_KUBECTL, argv, (int[]){ stream, stream, PROGRAM_ERRORS }, 3,
			  err) == 0)
		return 0;
	return run->pid ? -1
			: error_append(err, "; put it in /usr/local/bin, or its path in the "
					    "profile's `kubectl`");
}

/* Says why it gave no answer. Returns -1. */
static int explain(struct program *run, enum wait_result result, struct error *err)
{
	const char *tail = stderr_tail_text(&run->tail);

	if (result == WAIT_STOPPED)
		return launcher_stopped(err);
	if (result == WAIT_TIMED_OUT)
		return error_set(err, ERR_UNAVAILABLE, "the cluster does not answer");
	if (result == WAIT_OVERFLOWED)
		return error_set(err, ERR_UNAVAILABLE, "the cluster's answer is too large");
	return error_set(err,
			 strstr(tail, "(NotFound)")        ? REFUSED_AS_MISSING
			 : strstr(tail, "(AlreadyExists)") ? REFUSED_AS_EXISTING
			 : strstr(tail, "exceeded quota")  ? REFUSED_BY_QUOTA
							   : ERR_UNAVAILABLE,
			 "kubectl: %s", *tail ? tail : "the cluster ended the connection");
}

int kubectl_call(struct program *run, const struct cluster *cluster, const char *const *args,
		 const json_t *body, uint64_t timeout_ms, struct error *err)
{
	AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
	uint64_t deadline_ms = now_ms() + timeout_ms;
	enum wait_result result;

	if (body && !text)
		return error_no_memory(err);
	if (kubectl_start(run, cluster, args, PROGRAM_SOCKET, err) < 0)
		return -1;
	/* It fits in the socket. If kubectl has gone, its errors say more than EPIPE would. */
	if (text)
		send(run->socket, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
	shutdown(run->socket, SHUT_WR);
	while ((result = program_wait(run, deadline_ms)) == WAIT_READY)
		;
	/* Its descriptors close as it exits, when a signal can no longer change its status. */
	return program_reap(run, SIGKILL) == 0 && result == WAIT_ENDED ? 0
								       : explain(run, result, err);
}

json_t *kubectl_ask(const struct cluster *cluster, const char *path, const json_t *body,
		    uint64_t timeout_ms, struct error *err)
{
	AUTO_PROGRAM struct program run = { 0 };
	const char *whole = KUBECTL_PATH(cluster, path);
	const char *const get[] = { "get", "--raw", whole, NULL };
	const char *const create[] = { "create", "--raw", whole, "--filename", "-", NULL };

	if (kubectl_call(&run, cluster, body ? create : get, body, timeout_ms, err) < 0)
		return NULL;

	json_t *answer = json_loadb((const char *)buffer_bytes(&run.output),
				    buffer_size(&run.output), 0, NULL);

	if (!answer)
		error_set(err, ERR_UNAVAILABLE, "the cluster's answer is not JSON");
	return answer;
}

int kubectl_delete(const struct cluster *cluster, const char *kind, const char *name, bool waits,
		   struct error *err)
{
	const char *const args[] = {
		"delete", kind, name, "--ignore-not-found", waits ? "--wait" : "--wait=false", NULL
	};
	AUTO_PROGRAM struct program run = { 0 };

	return kubectl_call(&run, cluster, args, NULL, KUBECTL_TIMEOUT_MS, err);
}
