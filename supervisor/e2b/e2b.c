#include "supervisor/e2b/e2b.h"

#include "common/base/base64.h"
#include "supervisor/authenticate.h"
#include "supervisor/e2b/signature.h"
#include "supervisor/e2b/state.h"
#include "supervisor/e2b/wire.h"
#include "supervisor/http/body.h"
#include "supervisor/http/guard.h"
#include "supervisor/http/route.h"
#include "supervisor/http/turn.h"
#include "supervisor/jobs/handle.h"

#define MANUAL "the manual's page on E2B"
#define DEFAULT_USER "user"

enum access {
	METERED = ROUTE_PUBLIC + 1,
	QUEUED,  /* a transfer, of which a client may start any number at once */
	STEERING /* a running job, as the API's own UNMETERED */
};

enum body {
	BODY_OWN, /* its handler sees to it */
	BODY_JSON,
	BODY_FRAME
};

static void report_health(struct exchange *exchange)
{
	reply_empty(exchange);
}

/* clang-format off */
static const struct route control_routes[] = {
	{ "POST",   "/sandboxes",              e2b_create,          NULL, METERED, BODY_JSON },
	{ "POST",   "/v2/sandboxes",           e2b_create,          NULL, METERED, BODY_JSON },
	{ "GET",    "/v2/sandboxes",           e2b_list,            NULL, METERED },
	{ "GET",    "/sandboxes/*",            e2b_describe,        NULL, METERED },
	{ "DELETE", "/sandboxes/*",            e2b_kill,            NULL, METERED },
	{ "POST",   "/sandboxes/*/connect",    e2b_connect,         NULL, METERED, BODY_JSON },
	{ "POST",   "/v2/sandboxes/*/connect", e2b_connect,         NULL, METERED, BODY_JSON },
	{ "POST",   "/sandboxes/*/timeout",    e2b_set_timeout,     NULL, METERED, BODY_JSON },
	{ "POST",   "/sandboxes/*/pause",      e2b_pause,           NULL, METERED, BODY_JSON },
	{ "POST",   "/sandboxes/*/fork",       e2b_fork,            NULL, METERED, BODY_JSON },
	{ "POST",   "/sandboxes/*/snapshots",  e2b_take_snapshot,   NULL, METERED, BODY_JSON },
	{ "GET",    "/sandboxes/*/metrics",    e2b_metrics,         NULL, METERED },
	{ "GET",    "/snapshots",              e2b_list_snapshots,  NULL, METERED },
	{ "DELETE", "/templates/*",            e2b_delete_snapshot, NULL, METERED },
}, sandbox_routes[] = {
	{ "GET",    "/health",                                 report_health,       NULL, METERED },
	{ "GET",    "/files",                                  e2b_download,        NULL, QUEUED },
	{ "POST",   "/files",                                  e2b_upload,          NULL, QUEUED },
	{ "POST",   "/process.Process/Start",                  e2b_start,           NULL, METERED,  BODY_FRAME },
	{ "POST",   "/process.Process/Connect",                e2b_follow,          NULL, METERED,  BODY_FRAME },
	{ "POST",   "/process.Process/List",                   e2b_list_processes,  NULL, METERED,  BODY_JSON },
	{ "POST",   "/process.Process/SendInput",              e2b_send_input,      NULL, STEERING, BODY_JSON },
	{ "POST",   "/process.Process/StreamInput",            e2b_stream_input,    NULL, STEERING },
	{ "POST",   "/process.Process/CloseStdin",             e2b_close_stdin,     NULL, STEERING, BODY_JSON },
	{ "POST",   "/process.Process/SendSignal",             e2b_signal,          NULL, STEERING, BODY_JSON },
	{ "POST",   "/process.Process/Update",                 e2b_resize,          NULL, STEERING, BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/Stat",             e2b_stat,            NULL, QUEUED,   BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/ListDir",          e2b_list_folder,     NULL, QUEUED,   BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/MakeDir",          e2b_make_folder,     NULL, QUEUED,   BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/Move",             e2b_move,            NULL, QUEUED,   BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/Remove",           e2b_remove,          NULL, QUEUED,   BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/WatchDir",         e2b_watch,           NULL, METERED,  BODY_FRAME },
	{ "POST",   "/filesystem.Filesystem/CreateWatcher",    e2b_create_watcher,  NULL, METERED,  BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/GetWatcherEvents", e2b_poll_watcher,    NULL, METERED,  BODY_JSON },
	{ "POST",   "/filesystem.Filesystem/RemoveWatcher",    e2b_remove_watcher,  NULL, STEERING, BODY_JSON },
	{ "POST",   "/execute",                                e2b_execute,         NULL, METERED,  BODY_JSON },
	{ "POST",   "/contexts",                               e2b_create_context,  NULL, METERED,  BODY_JSON },
	{ "GET",    "/contexts",                               e2b_list_contexts,   NULL, METERED },
	{ "POST",   "/contexts/*/restart",                     e2b_restart_context, NULL, METERED },
	{ "DELETE", "/contexts/*",                             e2b_remove_context,  NULL, METERED },
};

/* By a word in the path. */
static const char *const not_offered[][2] = {
	{ "/templates", "Cordon builds no templates; use an image (`cordon image`), or set a sandbox up and take a snapshot" },
	{ "/volumes",   "Cordon has no volumes; use a profile's `mounts`, or a snapshot" },
	{ "/secrets",   "Cordon keeps secrets in its policy, as `credentials`" },
	{ "/network",   "a sandbox's network is set when it is made, within its profile's `egress`" },
	{ "retention",  "a paused sandbox is kept for its profile's `retention`" },
};
/* clang-format on */

static bool is_control_path(const char *path)
{
	static const char *const tops[] = { "/sandboxes", "/snapshots", "/templates", "/volumes",
					    "/secrets",   "/v2",        "/v3" };

	for (size_t i = 0; i < COUNT(tops); i++)
		if (path_is_within(path, tops[i]))
			return true;
	return false;
}

/* It may run on a worker. */
static void parse_frame(struct exchange *exchange)
{
	struct slice rest = buffer_slice(&exchange->body), frame;
	int taken = wire_take_frame(&rest, JSON_BYTES_MAX, &frame, &exchange->parse_error);

	if (taken > 0 && !rest.size) {
		buffer_consume(&exchange->body, buffer_size(&exchange->body) - frame.size);
		body_parse(exchange);
	} else if (taken >= 0) {
		error_set(&exchange->parse_error, ERR_INVALID, "body: expected one whole frame");
	}
}

static void call_handler(struct exchange *exchange)
{
	exchange->route->handler(exchange);
}

static void on_sandbox_found(struct exchange *exchange);

static void on_woken(struct exchange *exchange, const struct msg *msg UNUSED)
{
	e2b_look_up(exchange, on_sandbox_found);
}

static void on_sandbox_found(struct exchange *exchange)
{
	const struct sandbox_info *info = &e2b_of(exchange)->info;
	bool may_wake = streq(e2b_label(info, ON_TIMEOUT_LABEL, ""), "resume") &&
			exchange->route->handler != report_health;

	if (info->ready) {
		if (*exchange->connection->only_sandbox)
			signature_note_token(exchange, exchange->connection->key);
		if (exchange->route->access == QUEUED)
			turn_await(exchange, call_handler);
		else
			call_handler(exchange);
	} else if (may_wake && exchange->wakes++ < 2) {
		request_ask(exchange, (struct msg){ .type = MSG_WAKE }, on_woken);
	} else {
		e2b_fail(exchange, E2B_IS_GONE, E2B_IS_PAUSED);
	}
}

static void on_body_read(struct exchange *exchange)
{
	if (exchange->route->fields && !exchange->parsed)
		reply_error(exchange, &exchange->parse_error);
	else if (e2b_of(exchange)->protocol == CONTROL)
		exchange->route->handler(exchange);
	else
		e2b_look_up(exchange, on_sandbox_found);
}

static void enter_route(struct exchange *exchange)
{
	exchange->takes_multipart = exchange->route->handler == e2b_upload;
	if (!body_check_headers(exchange))
		return;
	if (!exchange->route->fields) {
		on_body_read(exchange);
		return;
	}
	body_expect(exchange, JSON_BYTES_MAX, on_body_read);
	if (exchange->route->fields == BODY_FRAME)
		exchange->parse_body = parse_frame;
}

/* Basic authentication only names the user here. */
static void read_user(struct exchange *exchange)
{
	const char *encoded =
		after_prefix(exchange_header(exchange, "Authorization") ?: "", "Basic ");
	const char *user = request_parameter(exchange, "username");
	AUTO_BUFFER struct buffer login = { 0 };
	struct e2b *it = e2b_of(exchange);

	if (encoded && !user && it->protocol == CONNECT &&
	    base64_decode(slice_of_text(encoded), &login) == 0)
		user = arena_text(&exchange->arena, (const char *)buffer_bytes(&login),
				  buffer_size(&login));
	it->user = user && *user ? arena_text(&exchange->arena, user, strcspn(user, ":"))
				 : DEFAULT_USER;
	it->user_is_optional = streq(it->user ?: "", DEFAULT_USER);
	if (exchange->arena.has_failed)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
}

static bool has_running_job(const char *sandbox)
{
	const struct handle *handle;

	TAILQ_FOREACH_REVERSE(handle, &handles, handles, entry)
	if (handle->call->slot && streq(handle->sandbox_id, sandbox))
		break;
	return handle;
}

static void route_to_sandbox(struct exchange *exchange, const char *id)
{
	const char *token = exchange_setting(exchange, "X-Access-Token")
				    ?: exchange_setting(exchange, "E2B-Traffic-Access-Token");

	if (!route_find(exchange, sandbox_routes, COUNT(sandbox_routes), MANUAL))
		return;
	memcpy(exchange->job, exchange->sandbox, sizeof(exchange->job));
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", id ?: "");
	read_user(exchange);
	if (!id)
		token = signature_check(exchange);
	else if (!token)
		reply_failure(exchange, ERR_UNAUTHENTICATED, "X-Access-Token: it is missing");
	if (!exchange->status)
		authenticate_as(exchange, token,
				(struct auth){ .is_free = exchange->route->access == STEERING &&
							  has_running_job(exchange->sandbox) },
				enter_route);
}

static void route_to_control(struct exchange *exchange)
{
	bool is_for_snapshot = streq(exchange->method, "DELETE") &&
			       after_prefix(exchange->path, "/templates/") &&
			       !streq(exchange->path, "/templates/tags");

	for (size_t i = 0; i < COUNT(not_offered) && !is_for_snapshot; i++)
		if (strstr(exchange->path, not_offered[i][0]))
			e2b_fail(exchange, E2B_NOT_OFFERED, not_offered[i][1]);
	if (!exchange->status &&
	    route_find(exchange, control_routes, COUNT(control_routes), MANUAL) &&
	    guard_admit_caller(exchange))
		authenticate_as(exchange, exchange_setting(exchange, "X-Api-Key") ?: "",
				(struct auth){ 0 }, enter_route);
}

bool e2b_route(struct exchange *exchange, bool has_prefix)
{
	const char *id = has_prefix ? exchange_setting(exchange, "E2b-Sandbox-Id") : NULL;
	/* The SDK leaves any prefix out of a signed URL. */
	bool is_control = !id && !streq(exchange->path, "/files");
	struct e2b *it;

	if (is_control && !(has_prefix && is_control_path(exchange->path)))
		return false;
	if (!(it = exchange->state = request_alloc(exchange, sizeof(*it))))
		return true;
	it->protocol = is_control ? CONTROL
		       : after_prefix(exchange->path, "/process.") ||
				       after_prefix(exchange->path, "/filesystem.")
			       ? CONNECT
			       : ENVD;
	exchange->refuse = e2b_refuse;
	if (!guard_admit(exchange))
		return true;
	if (is_control)
		route_to_control(exchange);
	else
		route_to_sandbox(exchange, id);
	return true;
}
