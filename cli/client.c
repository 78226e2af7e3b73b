#include "cli/client.h"

#include <curl/curl.h>
#include <poll.h>

#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/wire/message.h"

#define DEFAULT_URL "http://127.0.0.1:7420"
#define ERROR_TRAILER "Cordon-Error"
#define HELD_MAX (256 * MIB)
#define START_TIMEOUT_MS SECOND_MS

static struct {
	const char *url, *key, *authorities;
} server;

struct transfer {
	const struct request *request;
	CURL *curl;
	struct buffer held; /* a JSON reply, or an event that is not yet whole */
	char event[32];
	uint64_t announced, raw_left; /* of the bytes that follow a raw event */
	uint64_t downloaded;
	bool failed;
	struct error *err;
};

void client_use(const char *url)
{
	server.url = url;
}

static void init(void)
{
	server.url = server.url ?: env_text("CORDON_URL");
	if (!server.url)
		server.url = access(SYSTEM_SOCKET, F_OK) == 0 ? "unix:" SYSTEM_SOCKET : DEFAULT_URL;
	server.key = env_text("CORDON_KEY");
	server.authorities = env_text("CORDON_CA");
	if (!after_prefix(server.url, "unix:") && !after_prefix(server.url, "http://") &&
	    !after_prefix(server.url, "https://"))
		fatal("CORDON_URL: \"%.200s\" does not start with http://, https:// or unix:",
		      server.url);
	if (server.key && strpbrk(server.key, "\r\n"))
		fatal("CORDON_KEY: it holds a line break");
	/* If this fails, so does curl_easy_init(). */
	curl_global_init(CURL_GLOBAL_DEFAULT);
}

static int take_error(const json_t *body, struct error *err)
{
	const json_t *error = json_object_get(body, "error");
	const char *code = json_text_or(error, "code", "");

	error_set(err, ERR_UNAVAILABLE, "%s",
		  json_text_or(error, "message", "the reply is not from a Cordon server"));
	for (enum error_code known = 0; known < ERR_COUNT; known++)
		if (streq(code, error_code_names[known]))
			err->code = known;
	if (!streq(code, "unauthenticated"))
		return -1;
	if (server.key && (strstr(err->message, "token") || strstr(err->message, "revoked")))
		return -1;
	if (server.key)
		return error_append(err, "; CORDON_KEY takes a key whose hash is in the policy");
	if (strstr(err->message, "groups"))
		return error_append(err, "; ask the administrator, log in again if your group is "
					 "new, or set CORDON_KEY");
	return strstr(err->message, "needs a key") ? error_append(err, "; set CORDON_KEY") : -1;
}

/* Cordon's events are an "event:" line, a "data:" or a "bytes:" line, and an empty one. */
static int take_event_line(struct transfer *transfer, const char *line, size_t length)
{
	const struct request *request = transfer->request;

	if (length > 7 && memcmp(line, "event: ", 7) == 0)
		snprintf(transfer->event, sizeof(transfer->event), "%.*s", (int)length - 7,
			 line + 7);
	if (length > 7 && memcmp(line, "bytes: ", 7) == 0 && request->on_bytes)
		transfer->announced = strtoull(line + 7, NULL, 10);
	if (length == 0) {
		transfer->raw_left = transfer->announced;
		transfer->announced = 0;
	}
	if (length < 6 || memcmp(line, "data: ", 6) != 0)
		return 0;

	AUTO_JSON json_t *data = json_loadb(line + 6, length - 6, JSON_ALLOW_NUL, NULL);

	if (!data)
		return error_set(transfer->err, ERR_UNAVAILABLE, "the server sent a damaged event");
	if (streq(transfer->event, "error"))
		return take_error(data, transfer->err);
	if (streq(transfer->event, "progress"))
		log_line("%s", json_text_or(data, "message", ""));
	return request->on_event(request->context, transfer->event, data, transfer->err);
}

static int hold(struct transfer *transfer, const uint8_t *bytes, size_t size)
{
	if (buffer_size(&transfer->held) > HELD_MAX ||
	    buffer_append(&transfer->held, bytes, size) < 0)
		return error_set(transfer->err, ERR_UNAVAILABLE, "the server's reply is too large");
	return 0;
}

static int take_events(struct transfer *transfer, struct slice bytes)
{
	const struct request *request = transfer->request;
	struct buffer *line = &transfer->held;

	for (size_t size; bytes.size; bytes = slice_after(bytes, size)) {
		if (transfer->raw_left) {
			size = MIN(bytes.size, transfer->raw_left);
			transfer->raw_left -= size;
			if (request->on_bytes(request->context, transfer->event,
					      (struct slice){ bytes.bytes, size },
					      transfer->err) < 0)
				return -1;
			continue;
		}

		const uint8_t *end = memchr(bytes.bytes, '\n', bytes.size);

		if (!end)
			return hold(transfer, bytes.bytes, bytes.size);
		size = (size_t)(end - bytes.bytes) + 1;
		if (hold(transfer, bytes.bytes, size) < 0 ||
		    take_event_line(transfer, (const char *)buffer_bytes(line),
				    buffer_size(line) - 1) < 0)
			return -1;
		buffer_consume(line, buffer_size(line));
	}
	return 0;
}

static int take_bytes(struct transfer *transfer, const uint8_t *bytes, size_t size)
{
	const struct request *request = transfer->request;
	long status = 0;

	curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
	if (status < 300 && request->download_max &&
	    (transfer->downloaded += size) > request->download_max)
		return error_set(transfer->err, ERR_TOO_LARGE, "it is over the limit of %s",
				 QUANTITY(UNIT_BYTES, request->download_max));
	if (status < 300 && request->fd && streq(request->method, "GET"))
		return write_all(*request->fd, bytes, size) < 0
			       ? error_sys(transfer->err, "write the output")
			       : 0;
	if (status >= 300 || !request->on_event)
		return hold(transfer, bytes, size);
	return take_events(transfer, (struct slice){ bytes, size });
}

static size_t on_download(char *bytes, size_t one UNUSED, size_t size, void *context)
{
	struct transfer *transfer = context;

	transfer->failed = take_bytes(transfer, (const uint8_t *)bytes, size) < 0;
	return transfer->failed ? 0 : size;
}

/* For a client that asks, a download that fails part way ends with the reason. */
static size_t on_header(char *line, size_t one UNUSED, size_t size, void *context)
{
	static const char name[] = ERROR_TRAILER ":";
	struct transfer *transfer = context;

	if (size < strlen(name) || strncasecmp(line, name, strlen(name)) != 0)
		return size;

	AUTO_JSON json_t *body = json_loadb(line + strlen(name), size - strlen(name), 0, NULL);

	transfer->failed = take_error(body, transfer->err);
	return size;
}

static size_t on_upload(char *bytes, size_t one UNUSED, size_t capacity, void *context)
{
	struct transfer *transfer = context;
	int fd = *transfer->request->fd;
	ssize_t got;

	while ((got = read(fd, bytes, capacity)) < 0 && (errno == EINTR || errno == EAGAIN))
		poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1);
	if (got >= 0)
		return (size_t)got;
	transfer->failed = error_sys(transfer->err, "read the input") < 0;
	return CURL_READFUNC_ABORT;
}

static int on_progress(void *context, curl_off_t a UNUSED, curl_off_t b UNUSED, curl_off_t c UNUSED,
		       curl_off_t d UNUSED)
{
	return *((struct transfer *)context)->request->is_cancelled;
}

static char *make_url(const struct request *request)
{
	const char *base = after_prefix(server.url, "unix:") ? "http://localhost" : server.url;
	const char *path = request->path ?: "", *query = strchr(path, '?') ? "&path=" : "?path=";
	int length = (int)strlen(base) - (base[strlen(base) - 1] == '/');
	char *file = request->file ? curl_easy_escape(NULL, request->file, 0) : NULL;
	char *url = xasprintf("%.*s%s%s%s%s%s%s%s", length, base,
			      request->sandbox ? "/v1/sandboxes/" : "", request->sandbox ?: "",
			      request->job ? "/jobs/" : "", request->job ?: "", path,
			      request->file ? query : "", file ?: "");

	curl_free(file);
	return url;
}

static bool is_on_this_machine(void)
{
	const char *host =
		after_prefix(server.url, "http://") ?: after_prefix(server.url, "https://");

	return !host || after_prefix(host, "127.") || after_prefix(host, "localhost:") ||
	       after_prefix(host, "[::1]");
}

/* A script may have only just started the server, so a local one gets a moment to listen. */
static CURLcode perform_with_retries(CURL *curl)
{
	uint64_t deadline_ms = now_ms() + START_TIMEOUT_MS;
	CURLcode code;

	while ((code = curl_easy_perform(curl)) == CURLE_COULDNT_CONNECT && is_on_this_machine() &&
	       now_ms() < deadline_ms)
		poll(NULL, 0, 20);
	return code;
}

static CURLcode perform(struct transfer *transfer, char reason[static CURL_ERROR_SIZE])
{
	const struct request *request = transfer->request;
	AUTO_FREE char *url = make_url(request);
	AUTO_FREE char *bearer = xasprintf("Authorization: Bearer %s", server.key ?: "");
	AUTO_FREE char *body = request->json ? json_dumps(request->json, JSON_COMPACT) : NULL;
	struct curl_slist *headers = NULL;
	CURL *curl = transfer->curl;

	if (server.key)
		headers = curl_slist_append(headers, bearer);
	for (const char *const *header = request->headers; header && *header; header++)
		headers = curl_slist_append(headers, *header);
	if (body || request->json_text.size) {
		headers = curl_slist_append(headers, "Content-Type: application/json");
		curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE,
				 (long)(body ? strlen(body) : request->json_text.size));
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS,
				 body ?: (const char *)request->json_text.bytes);
	}
	if (request->is_cancelled) {
		curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
		curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
		curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	}
	if (request->fd && !streq(request->method, "GET"))
		curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
	if (is_on_this_machine())
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	if (server.authorities) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, server.authorities);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, after_prefix(server.url, "unix:"));
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
	curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_download);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(128 * KIB));
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 30L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, request->timeout_s);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);

	CURLcode code = perform_with_retries(curl);

	curl_slist_free_all(headers);
	return code;
}

static int conclude(struct transfer *transfer, CURLcode code, const char *reason)
{
	const char *socket = after_prefix(server.url, "unix:");
	const struct buffer *held = &transfer->held;
	struct error *err = transfer->err;
	long status = 0;

	curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
	if (transfer->failed)
		return -1;
	if (code == CURLE_COULDNT_CONNECT && socket && access(socket, W_OK) < 0 && errno == EACCES)
		return error_set(err, ERR_DENIED,
				 "this user may not open %s; a server with no keys lets in its own "
				 "user only",
				 socket);
	if (code == CURLE_COULDNT_CONNECT)
		return error_set(err, ERR_UNAVAILABLE,
				 "no server answers at %s; %s, or set CORDON_URL", server.url,
				 streq(server.url, "unix:" SYSTEM_SOCKET)
					 ? "ask the administrator to start it"
					 : "start one with `cordon serve`");
	if (code == CURLE_PEER_FAILED_VERIFICATION)
		return error_set(
			err, ERR_UNAVAILABLE, "%s is not trusted: %s%s", server.url, reason,
			server.authorities
				? ""
				: "; CORDON_CA can name its certificate or its authority's");
	if (code == CURLE_SSL_CACERT_BADFILE && server.authorities)
		return error_set(err, ERR_INVALID,
				 "CORDON_CA: %s is not a readable file of certificates",
				 server.authorities);
	if ((code == CURLE_GOT_NOTHING || (code == CURLE_RECV_ERROR && !status)) &&
	    after_prefix(server.url, "http://"))
		return error_set(
			err, ERR_UNAVAILABLE,
			"the server at %s broke off with no reply; if it has TLS, use https://",
			server.url);
	if (code != CURLE_OK && status < 300)
		return error_set(err, ERR_UNAVAILABLE, "the server at %s broke off: %s", server.url,
				 *reason ? reason : curl_easy_strerror(code));

	AUTO_JSON json_t *body = json_loadb((const char *)buffer_bytes(held), buffer_size(held),
					    JSON_ALLOW_NUL, NULL);

	if (transfer->request->takes_any_status
		    ? status >= 300 && !body
		    : status >= 300 || (transfer->request->answer && !body))
		return take_error(body, err);
	if (transfer->request->answer)
		*transfer->request->answer = json_incref(body);
	return 0;
}

int client_send(const struct request *request, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, init);
	if (request->sandbox && !text_is_name(request->sandbox))
		return error_set(err, ERR_INVALID, "\"%.100s\" is not a sandbox's id or name",
				 request->sandbox);
	if (request->job && !text_is_name(request->job))
		return error_set(err, ERR_INVALID, "\"%.100s\" is not a job's id", request->job);

	struct transfer transfer = { request, allocated(curl_easy_init()), .err = err };
	char reason[CURL_ERROR_SIZE] = "";
	int result = conclude(&transfer, perform(&transfer, reason), reason);

	curl_easy_cleanup(transfer.curl);
	buffer_done(&transfer.held);
	return result;
}

int client_tell(const char *method, const char *sandbox, const char *path, const json_t *body,
		struct error *err)
{
	return client_send(&(struct request){ method, sandbox, .path = path, .json = body }, err);
}

json_t *client_ask(const char *method, const char *sandbox, const char *path, const json_t *body,
		   struct error *err)
{
	json_t *answer = NULL;

	client_send(
		&(struct request){ method, sandbox, .path = path, .json = body, .answer = &answer },
		err);
	return answer;
}
