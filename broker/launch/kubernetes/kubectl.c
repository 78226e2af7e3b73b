#include "broker/launch/kubernetes/kubectl.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define ARGS_MAX 24
#define OUTPUT_MAX (8 * MIB)

static pid_t spawn(const struct cluster *cluster, const char *const *args, int stream, int errors)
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
	/* A user's preferences could add flags, such as one that asks before each deletion. */
	return setenv("KUBERC", "off", 1) < 0 ? -1 : launcher_spawn(argv, stream, errors);
}

int kubectl_start(struct kubectl *run, const struct cluster *cluster, const char *const *args,
		  int stream, struct error *err)
{
	int pair[2] = { -1, -1 }, ends[2] = { -1, -1 };

	run->pid = -1;
	if ((stream >= 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0) &&
	    pipe2(ends, O_CLOEXEC) == 0)
		run->pid = spawn(cluster, args, stream >= 0 ? stream : pair[1], ends[1]);
	run->stream = pair[0];
	run->errors = ends[0];
	fd_close(&pair[1]);
	fd_close(&ends[1]);
	return run->pid < 0 ? error_sys(err, "run %s", cluster->kubectl) : 0;
}

/* Returns how it ended. */
static int reap(struct kubectl *run)
{
	int status = -1;

	if (run->pid > 0) {
		kill(run->pid, SIGKILL);
		waitpid(run->pid, &status, 0);
	}
	run->pid = 0;
	return status;
}

void kubectl_done(struct kubectl *run)
{
	reap(run);
	fd_close(&run->stream);
	fd_close(&run->errors);
	buffer_done(&run->output);
}

/* The start is kept, since that is where kubectl puts the reason. */
static void read_errors(struct kubectl *run)
{
	uint8_t bytes[4 * KIB];
	ssize_t got = read(run->errors, bytes, sizeof(bytes));
	const uint8_t *reason =
		got > 0 ? memmem(bytes, (size_t)got, "Error from server", 17) : NULL;
	size_t size = (size_t)MAX(got, 0);

	if (got <= 0)
		fd_close(&run->errors);
	if (reason) {
		size = MIN(size - (size_t)(reason - bytes), sizeof(run->words.text) - 1);
		*run->words.text = '\0';
	}
	stderr_tail_add(&run->words, (struct slice){ reason ?: bytes, size });
}

static int read_output(struct kubectl *run)
{
	uint8_t *room = buffer_size(&run->output) < OUTPUT_MAX
				? buffer_reserve(&run->output, 64 * KIB)
				: NULL;
	ssize_t got = room ? read(run->stream, room, 64 * KIB) : -1;

	if (got > 0)
		buffer_commit(&run->output, (size_t)got);
	else
		fd_close(&run->stream);
	return room ? 0 : -1;
}

enum kubectl_news kubectl_wait(struct kubectl *run, uint64_t deadline_ms)
{
	for (uint64_t now; run->stream >= 0 || run->errors >= 0;) {
		struct pollfd fds[] = {
			{ .fd = run->heeds_stop ? LAUNCHER_FD_CONTROL : -1, .events = POLLIN },
			{ .fd = run->errors, .events = POLLIN },
			{ .fd = run->stream, .events = POLLIN },
		};

		if ((now = now_ms()) >= deadline_ms)
			return KUBECTL_QUIET;
		poll(fds, COUNT(fds), (int)MIN(deadline_ms - now, INT_MAX));
		if (fds[0].revents)
			return KUBECTL_STOPPED;
		if (fds[1].revents)
			read_errors(run);
		if (fds[2].revents)
			return read_output(run) < 0 ? KUBECTL_FLOODED : KUBECTL_OUTPUT;
	}
	return KUBECTL_ENDED;
}

int kubectl_explain(struct kubectl *run, enum kubectl_news news, struct error *err)
{
	const char *words = stderr_tail_text(&run->words);

	if (news == KUBECTL_STOPPED)
		return error_set(err, ERR_UNAVAILABLE, "the sandbox was stopped");
	if (news == KUBECTL_QUIET)
		return error_set(err, ERR_UNAVAILABLE, "the cluster does not answer");
	if (news == KUBECTL_FLOODED)
		return error_set(err, ERR_UNAVAILABLE, "the cluster's answer is too large");
	if (after_prefix(words, "cannot run "))
		return error_set(err, ERR_UNAVAILABLE,
				 "%s; put it in PATH, or its path in the profile's `kubectl`",
				 words);
	return error_set(err,
			 strstr(words, "(NotFound)")        ? REFUSED_AS_MISSING
			 : strstr(words, "(AlreadyExists)") ? REFUSED_AS_EXISTING
			 : strstr(words, "exceeded quota")  ? REFUSED_BY_QUOTA
							    : ERR_UNAVAILABLE,
			 "kubectl: %s", *words ? words : "the cluster ended the connection");
}

static int finish(struct kubectl *run, const json_t *body, uint64_t timeout_ms, struct error *err)
{
	AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
	uint64_t deadline_ms = now_ms() + timeout_ms;
	enum kubectl_news news;

	if (body && !text)
		return error_no_memory(err);
	/* It fits in the socket. If kubectl has gone, its own words say more than EPIPE would. */
	if (text)
		send(run->stream, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
	shutdown(run->stream, SHUT_WR);
	while ((news = kubectl_wait(run, deadline_ms)) == KUBECTL_OUTPUT)
		;
	/* Its descriptors close as it exits, when a signal can no longer change its status. */
	return reap(run) == 0 && news == KUBECTL_ENDED ? 0 : kubectl_explain(run, news, err);
}

int kubectl_call(struct kubectl *run, const struct cluster *cluster, const char *const *args,
		 uint64_t timeout_ms, struct error *err)
{
	return kubectl_start(run, cluster, args, -1, err) < 0 ? -1
							      : finish(run, NULL, timeout_ms, err);
}

void kubectl_locate(const struct cluster *cluster, const char *path, char whole[static PATH_MAX])
{
	path_format(whole, "/api/v1/namespaces/%s/%s", cluster->namespace, path);
}

json_t *kubectl_ask(const struct cluster *cluster, const char *path, const json_t *body,
		    uint64_t timeout_ms, struct error *err)
{
	AUTO_KUBECTL struct kubectl run = KUBECTL_IDLE;
	char whole[PATH_MAX];
	const char *const get[] = { "get", "--raw", whole, NULL };
	const char *const create[] = { "create", "--raw", whole, "--filename", "-", NULL };

	kubectl_locate(cluster, path, whole);
	if (kubectl_start(&run, cluster, body ? create : get, -1, err) < 0 ||
	    finish(&run, body, timeout_ms, err) < 0)
		return NULL;

	json_t *answer = json_loadb((const char *)buffer_bytes(&run.output),
				    buffer_size(&run.output), 0, NULL);

	if (!answer)
		error_set(err, ERR_UNAVAILABLE, "the cluster's answer is not JSON");
	return answer;
}

const json_t *json_descend(const json_t *object, const char *const *keys)
{
	while (*keys)
		object = json_object_get(object, *keys++);
	return object;
}
