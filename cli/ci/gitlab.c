/* ci gitlab: a custom executor for GitLab Runner, which calls it once for each stage of a job. */
#include <curl/curl.h>
#include <stdio.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/key.h"
#include "cli/sandbox.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* A file, since a script on standard input would be eaten by the first command that reads that. */
#define SCRIPT_PATH SANDBOX_TMP "/.gitlab-stage"

/* Finds the first of bash and sh that the image has. */
#define GITLAB_SHELL "exec \"$(command -v bash || echo sh)\" \"$0\""

#define SURVEY                                                                                     \
	"echo \"${https_proxy##*:}\"; for p in git git-lfs gitlab-runner; do command -v $p "       \
	">/dev/null || echo \"$p\"; done"

#define REPLY_LINE_MAX 512

/* Our exit statuses. GitLab blames the job for the first, and may try again after the second. */
#define BUILD_FAILURE "BUILD_FAILURE_EXIT_CODE"
#define SYSTEM_FAILURE "SYSTEM_FAILURE_EXIT_CODE"

/* From JOB_RESPONSE_FILE, since a job can forge every CUSTOM_ENV_ variable. */
static struct {
	json_t *response;
	const char *sandbox; /* the same in each stage, and in no other job */
	const char *server;  /* GitLab's HOST:PORT */
} job;

/*
 * Only CUSTOM_ENV_ has the runner's own `environment` too. A job can set any variable, so none
 * is trusted. The last of a name wins, as in the runner.
 */
static const char *variable(const char *name)
{
	const char *value = "", *merged = getenv(FORMAT("CUSTOM_ENV_%s", name));
	const json_t *each;
	size_t index;

	if (merged)
		return merged;
	json_array_foreach(json_object_get(job.response, "variables"), index, each)
		if (json_text_is(each, "key", name))
			value = json_text_or(each, "value", "");
	return value;
}

/* GitLab leaves $NAME and ${NAME} in an image's name to the runner. */
static const char *expand(const char *text)
{
	const char *done = "";

	for (const char *dollar; strlen(done) < PATH_MAX && (dollar = strchr(text, '$'));) {
		const char *name = dollar + 1 + (dollar[1] == '{');
		size_t length = strspn(name, CHARS_ALNUM "_");

		done = xasprintf("%s%.*s%s", done, (int)(dollar - text), text,
				 variable(FORMAT("%.*s", (int)length, name)));
		text = name + length + (dollar[1] == '{' && name[length] == '}');
	}
	return xasprintf("%s%s", done, text);
}

/* The URL holds the job's token, so no more of it is kept. */
static const char *host_and_port(const char *url)
{
	CURLU *parsed = curl_url();
	char *host, *port;

	if (!parsed || curl_url_set(parsed, CURLUPART_URL, url, 0) ||
	    curl_url_get(parsed, CURLUPART_HOST, &host, 0) ||
	    curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT))
		return NULL;
	return xasprintf("%s:%s", host, port);
}

static void read_job(void)
{
	const char *path = getenv("JOB_RESPONSE_FILE");

	if (!path)
		fatal("JOB_RESPONSE_FILE is not set; GitLab Runner calls this, as a custom "
		      "executor");
	/* jansson's own message would quote the file, which is full of secrets. */
	if (!(job.response = json_load_file(path, JSON_ALLOW_NUL, NULL)))
		fatal("JOB_RESPONSE_FILE: %.200s cannot be read, or is not JSON", path);

	const json_t *git = json_object_get(job.response, "git_info");
	json_int_t id = json_int(job.response, "id");

	if (id <= 0 || !(job.server = host_and_port(json_text_or(git, "repo_url", ""))))
		fatal("JOB_RESPONSE_FILE: it has no job's id, or no git_info.repo_url");
	/* One runner can serve several GitLabs, each of which counts its jobs from 1. */
	job.sandbox =
		xasprintf("gitlab-%lld-%.8s", id, key_hash(job.server).text + strlen("sha256:"));
}

static int on_event(void *reply UNUSED, const char *name, json_t *data, struct error *err)
{
	const char *head =
		FORMAT("CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", job.server, job.server);
	const struct request input = { "POST", job.sandbox, json_text_or(data, "id", ""), "/stdin",
				       .json_text = slice_of_text(head) };

	return streq(name, "start") ? client_send(&input, err) : 0;
}

static int on_bytes(void *context, const char *name UNUSED, struct slice bytes, struct error *err)
{
	char *reply = context;
	size_t used = strlen(reply);

	snprintf(reply + used, REPLY_LINE_MAX - used, "%.*s", (int)bytes.size,
		 (const char *)bytes.bytes);
	/* Hanging up ends the connection. */
	return strchr(reply, '\r') || strlen(reply) == REPLY_LINE_MAX - 1
		       ? error_set(err, ERR_UNAVAILABLE, "its proxy's reply is garbled")
		       : 0;
}

/* It asks the sandbox's proxy as git would, but needs no program of the image's. */
static int check_egress(long proxy_port, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{si}", "port", (int)proxy_port);
	char reply[REPLY_LINE_MAX] = "";
	const struct request request = { .method = "POST",
					 .sandbox = job.sandbox,
					 .path = "/connect",
					 .json = body,
					 .on_event = on_event,
					 .on_bytes = on_bytes,
					 .context = reply };
	struct error failure = { .message = "the profile has no `egress`" };

	if (proxy_port)
		client_send(&request, &failure);
	if (after_prefix(reply, "HTTP/1.1 200"))
		return 0;
	reply[strcspn(reply, "\r")] = '\0';

	const char *why = strstr(reply, "Cordon: ");

	return error_set(err, ERR_UNAVAILABLE,
			 "jobs cannot reach GitLab, for which `egress` needs \"%s\": %s",
			 job.server, why ? why + strlen("Cordon: ") : failure.message);
}

/*
 * GitLab's scripts fail late and obscurely if the sandbox lacks something, so this names all that
 * is lacking. ERR_INVALID if only another image would help.
 */
static int check_needs(const json_t *sandbox, struct error *err)
{
	AUTO_JSON json_t *survey = json_pack("{ss}", "command", SURVEY);
	AUTO_JSON json_t *result = sandbox_exec(sandbox, survey, err);
	const char *found = json_text_or(result, "stdout", "");
	const char *strategy = variable("GIT_STRATEGY");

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

	bool needs_git = !streq(strategy, "none") && !streq(strategy, "empty");
	bool lacks_git = needs_git && strstr(found, "\ngit\n");
	long proxy_port = strtol(found, NULL, 10);

	/* No executor is told of the runner's clone_url, which may lead to another host. */
	if (check_egress(proxy_port, err) < 0) {
		if (needs_git && !lacks_git && !proxy_port)
			return -1;
		log_line("warning: %s%s", err->message,
			 needs_git && proxy_port ? "; only a clone_url can get them the sources"
						 : "");
	}
	return lacks_git ? error_set(err, ERR_INVALID,
				     "the image lacks git, which fetches the sources")
			 : 0;
}

static int status_from(const char *variable)
{
	long status = strtol(getenv(variable) ?: "", NULL, 10);

	return status > 0 && status < 256 ? (int)status : EXIT_REFUSED;
}

/* Returns -1. */
static int blame_job_if(bool is_at_fault)
{
	if (is_at_fault)
		failure_status = status_from(BUILD_FAILURE);
	return -1;
}

static int configure(void)
{
	/* clang-format off */
	AUTO_JSON json_t *settings = json_pack("{ss ss sb ss s{ss ss}}",
		"builds_dir", SANDBOX_WORKSPACE "/builds",
		"cache_dir", SANDBOX_WORKSPACE "/cache",
		"builds_dir_is_shared", false,
		"hostname", job.sandbox,
		"driver", "name", "cordon", "version", CORDON_VERSION);
	/* clang-format on */

	return json_print(settings);
}

/* A pulled image serves every later job, so one job's right to it must not get it onto the host. */
static void explain_unused_login(const char *image, struct error *err)
{
	const json_t *each;
	size_t index;

	json_array_foreach(json_object_get(job.response, "credentials"), index, each) {
		const char *registry = json_text_or(each, "url", "");

		if (json_text_is(each, "type", "registry") && *registry &&
		    path_is_within(image, registry))
			error_append(err,
				     "; the job's own login is not used, since other jobs share "
				     "a pulled image, so give `registry_auth` a deploy token");
	}
}

static int prepare(struct options *options, struct error *err)
{
	const char *image = json_text_or(json_object_get(job.response, "image"), "name", "");

	if (json_array_size(json_object_get(job.response, "services"))) {
		failure_status = status_from(BUILD_FAILURE);
		fatal("services: a sandbox has no network to share with one; start it from the "
		      "script instead");
	}
	/* The runner tries this stage up to three times. */
	if (sandbox_remove(job.sandbox, err) < 0)
		return -1;
	options->name = job.sandbox;
	options->image = *image ? expand(image) : options->image;

	AUTO_JSON json_t *sandbox = sandbox_create(options, err);

	if (!sandbox && after_prefix(err->message, "image: cannot pull"))
		explain_unused_login(options->image ?: "", err);
	if (!sandbox)
		return blame_job_if(after_prefix(err->message, "image:") &&
				    err->code != ERR_UNAVAILABLE);
	if (check_needs(sandbox, err) < 0) {
		sandbox_close(&sandbox);
		return blame_job_if(err->code == ERR_INVALID);
	}
	log_line("sandbox %s, of profile %s, with %s", job.sandbox,
		 json_text_or(sandbox, "profile", "?"),
		 json_text_or(sandbox, "image", "this machine's programs"));
	return 0;
}

/* A signal ends this process, and so the stage. The sandbox stays for after_script. */
static int run(struct options *options, struct error *err)
{
	const char *path = options->operands.items[1], *code_file = getenv("BUILD_EXIT_CODE_FILE");
	AUTO_FD int script = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_JSON json_t *body = json_pack("{s[ssss] sb ss}", "argv", "/bin/sh", "-c", GITLAB_SHELL,
					   SCRIPT_PATH, "stream", true, "encoding", "raw");
	const struct request upload = { "PUT", job.sandbox, .path = "/files", .file = SCRIPT_PATH,
					.fd = &script };
	json_int_t timeout_s = json_int(json_object_get(job.response, "runner_info"), "timeout");
	struct job_outcome outcome = { 0 };

	if (script < 0)
		return error_sys(err, "open %s", path);
	/* An earlier stage can have filled /tmp, or put something in the way. */
	if (client_send(&upload, err) < 0)
		return blame_job_if(after_prefix(err->message, "path:"));
	json_set_number(body, "timeout_ms",
			(uint64_t)MIN(MAX(timeout_s, 0), INT32_MAX) * SECOND_MS);
	job_set_step((struct strings){ 0 });

	int result = job_follow(options, job.sandbox, body, &outcome, err);

	if (result < 0 && err->code == ERR_DENIED && after_prefix(err->message, "timeout_ms:")) {
		log_line("warning: this stage gets the profile's `timeout`, and not the job's: %s",
			 err->message);
		json_object_del(body, "timeout_ms");
		result = job_follow(options, job.sandbox, body, &outcome, err);
	}
	if (outcome.was_lost)
		return status_from(SYSTEM_FAILURE);
	if (result <= 0)
		return result;
	if (code_file &&
	    file_create_text(AT_FDCWD, code_file, O_TRUNC, 0600, xasprintf("%d", result)) < 0)
		log_line("warning: GitLab will not learn the exit code, %d: %m", result);
	return status_from(BUILD_FAILURE);
}

int command_ci_gitlab(struct options *options, struct error *err)
{
	static const char *stages[] = { "config", "prepare", "run", "cleanup" };
	const char *stage = options->operands.items[0];

	if (!strings_contain((struct strings){ stages, COUNT(stages) }, stage) ||
	    options->operands.count != (streq(stage, "run") ? 3 : 1))
		fatal("expected config, prepare, run SCRIPT STAGE or cleanup; see `cordon ci "
		      "gitlab --help`");
	failure_status = status_from(SYSTEM_FAILURE);
	read_job();
	if (streq(stage, "config"))
		return configure();
	if (streq(stage, "prepare"))
		return prepare(options, err);
	return streq(stage, "run") ? run(options, err) : sandbox_remove(job.sandbox, err);
}
