#include "cli/ci/gitlab_needs.h"

#include "cli/client.h"
#include "cli/sandbox.h"
#include "common/base/log.h"

#define SURVEY                                                                                     \
	"echo \"${https_proxy##*:}\"; for p in git git-lfs gitlab-runner; do command -v $p "       \
	">/dev/null || echo \"$p\"; done"

#define REPLY_LINE_MAX 512

struct attempt {
	const char *sandbox, *server;
	char reply[REPLY_LINE_MAX];
};

static int on_event(void *context, const char *name, json_t *data, struct error *err)
{
	const struct attempt *attempt = context;
	AUTO_FREE char *head = xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", attempt->server,
					 attempt->server);
	const struct request input = { "POST", attempt->sandbox, json_text_or(data, "id", ""),
				       "/stdin",
				       .json_text = { (const uint8_t *)head, strlen(head) } };

	return streq(name, "start") ? client_send(&input, err)
				    : client_common_event(name, data, err);
}

static int on_bytes(void *context, const char *name UNUSED, struct slice bytes, struct error *err)
{
	char *reply = ((struct attempt *)context)->reply;
	size_t used = strlen(reply);

	snprintf(reply + used, REPLY_LINE_MAX - used, "%.*s", (int)bytes.size,
		 (const char *)bytes.bytes);
	/* Hanging up ends the connection. */
	return strchr(reply, '\r') || strlen(reply) == REPLY_LINE_MAX - 1
		       ? error_set(err, ERR_UNAVAILABLE, "its proxy's reply is garbled")
		       : 0;
}

/* It asks the sandbox's proxy as git would, but needs no program of the image's. */
static int check_egress(const struct gitlab_job *job, long proxy_port, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{si}", "port", (int)proxy_port);
	struct attempt attempt = { job->sandbox, job->server };

	error_set(err, ERR_UNAVAILABLE, "the profile has no `egress`");
	if (proxy_port)
		client_send(&(struct request){ .method = "POST",
					       .sandbox = job->sandbox,
					       .path = "/connect",
					       .json = body,
					       .on_event = on_event,
					       .on_bytes = on_bytes,
					       .context = &attempt },
			    err);
	if (after_prefix(attempt.reply, "HTTP/1.1 200"))
		return 0;

	const char *why = strstr(attempt.reply, "Cordon: ");

	if (why)
		error_set(err, ERR_UNAVAILABLE, "%.*s",
			  (int)strcspn(why + strlen("Cordon: "), "\r"), why + strlen("Cordon: "));
	err->code = ERR_UNAVAILABLE;
	return error_prefix(err, "jobs cannot reach GitLab, for which `egress` needs \"%s\"",
			    job->server);
}

int gitlab_check_needs(const struct gitlab_job *job, const json_t *sandbox, struct error *err)
{
	AUTO_JSON json_t *survey = json_pack("{ss}", "command", SURVEY);
	AUTO_JSON json_t *result = sandbox_exec(sandbox, survey, err);
	const char *found = json_text_or(result, "stdout", "");
	struct error no_route;

	if (!result)
		return -1;
	if (json_text_is(result, "status", "start_failed"))
		return error_set(err, ERR_INVALID,
				 "the image lacks /bin/sh, which GitLab's scripts need");
	if (!json_text_is(result, "status", "exited"))
		return error_set(err, ERR_UNAVAILABLE, "%s",
				 json_text_or(result, "message", "the sandbox failed"));
	if (strstr(found, "\ngit-lfs\n"))
		log_line("warning: the image lacks git-lfs, so files in LFS stay pointers");
	if (strstr(found, "\ngitlab-runner\n"))
		log_line("warning: the image lacks gitlab-runner, so artifacts and caches will not "
			 "work");

	bool lacks_route = check_egress(job, strtol(found, NULL, 10), &no_route) < 0;
	bool lacks_git = job->needs_git && strstr(found, "\ngit\n");

	if (lacks_route && (lacks_git || !job->needs_git))
		log_line("warning: %s", no_route.message);
	if (lacks_git)
		return error_set(err, ERR_INVALID,
				 "the image lacks git, which fetches the sources");
	*err = no_route;
	return lacks_route && job->needs_git ? -1 : 0;
}
