#include "cli/ci/gitlab_job.h"

#include <curl/curl.h>

#include "cli/json.h"
#include "cli/key.h"
#include "cli/misc.h"
#include "common/base/text.h"

/* The last of a name wins, as in the runner. */
static const char *variable(const json_t *response, const char *name, size_t length)
{
	const char *value = "";
	const json_t *each;
	size_t index;

	json_array_foreach(json_object_get(response, "variables"), index, each) {
		const char *key = json_text_or(each, "key", "");

		if (strlen(key) == length && memcmp(key, name, length) == 0)
			value = json_text_or(each, "value", "");
	}
	return value;
}

/* GitLab leaves $NAME and ${NAME} in an image's name to the runner. */
static const char *expand(const json_t *response, const char *text)
{
	const char *done = "";

	for (const char *dollar; strlen(done) < PATH_MAX && (dollar = strchr(text, '$'));) {
		const char *name = dollar + 1 + (dollar[1] == '{');
		size_t length = strspn(name, CHARS_ALNUM "_");

		done = xasprintf("%s%.*s%s", done, (int)(dollar - text), text,
				 variable(response, name, length));
		text = name + length + (dollar[1] == '{' && name[length] == '}');
	}
	return xasprintf("%s%s", done, text);
}

/* The URL holds the job's token, so no more of it is kept. */
static const char *host_and_port(const char *url)
{
	CURLU *parsed = curl_url();
	char *host = NULL, *port = NULL;
	bool is_whole = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
			!curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
			!curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
	const char *both = is_whole ? xasprintf("%s:%s", host, port) : NULL;

	curl_free(host);
	curl_free(port);
	curl_url_cleanup(parsed);
	return both;
}

int gitlab_job_read(struct gitlab_job *job, struct error *err)
{
	const char *path = getenv("JOB_RESPONSE_FILE");

	if (!path)
		return error_set(err, ERR_INVALID,
				 "JOB_RESPONSE_FILE is not set; GitLab Runner calls this, as a "
				 "custom executor");

	AUTO_JSON json_t *response = json_load_file(path, JSON_ALLOW_NUL, NULL);
	json_int_t id = json_int(response, "id");
	json_int_t timeout_s = json_int(json_object_get(response, "runner_info"), "timeout");
	const char *image = json_text_or(json_object_get(response, "image"), "name", "");
	const char *strategy = variable(response, "GIT_STRATEGY", strlen("GIT_STRATEGY"));

	/* jansson's own message would quote the file, which is full of secrets. */
	if (!response)
		return error_set(err, ERR_INVALID,
				 "JOB_RESPONSE_FILE: %.200s cannot be read, or is not JSON", path);
	*job = (struct gitlab_job){
		.timeout_ms = (uint64_t)MIN(MAX(timeout_s, 0), INT32_MAX) * SECOND_MS,
		.has_services = json_array_size(json_object_get(response, "services")),
		.needs_git = !streq(strategy, "none") && !streq(strategy, "empty")
	};
	job->server =
		host_and_port(json_text_or(json_object_get(response, "git_info"), "repo_url", ""));
	if (id <= 0 || !job->server)
		return error_set(err, ERR_INVALID,
				 "JOB_RESPONSE_FILE: it has no job's id, or no git_info.repo_url");
	job->image = *image ? expand(response, image) : NULL;
	/* One runner can serve several GitLabs, each of which counts its jobs from 1. */
	snprintf(job->sandbox, sizeof(job->sandbox), "gitlab-%" JSON_INTEGER_FORMAT "-%.8s", id,
		 key_hash(job->server).text + strlen("sha256:"));
	return 0;
}
