#include "supervisor/terminal/terminal.h"

#include "common/base/embed.h"
#include "supervisor/api/entries.h"
#include "supervisor/authenticate.h"
#include "supervisor/http/body.h"
#include "supervisor/http/guard.h"
#include "supervisor/http/route.h"
#include "supervisor/terminal/state.h"

#define PREFIX "/open-terminal"
#define SERVE "/files/serve/"
/* The first answer may only mean that the last sandbox of that name has gone. */
#define OPENINGS 2

EMBED(terminal_openapi, "supervisor/terminal/openapi.json");

enum access {
	PUBLIC = ROUTE_PUBLIC,
	KEYED, /* the page polls these, which neither start a sandbox nor keep one from being idle
		*/
	ENTERING
};

static void describe(struct exchange *exchange)
{
	exchange_reply_constant(exchange, "application/json", EMBEDDED(terminal_openapi));
}

static void report_health(struct exchange *exchange)
{
	terminal_reply_status(exchange, "ok");
}

static void report_features(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{s{sb sb sb}}", "features", "terminal", true, "notebooks", false,
			     "system", true));
}

static void give_prompt(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{ss}", "prompt",
			     "You have a Linux sandbox of this user's own, with tools to run "
			     "commands and to read, write and search files. "
			     "Give run_command a wait, in seconds, to get its output. It reaches "
			     "only the hosts that its administrator allows."));
}

static void refuse_proxy(struct exchange *exchange)
{
	reply_failure(exchange, ERR_DENIED,
		      "Open WebUI would serve the sandbox's pages as its own; use a preview, from "
		      "`cordon port --preview`");
}

/* `fields` is whether it has a JSON body. */
/* clang-format off */
static const struct route routes[] = {
	{ "GET",    "/health",           report_health,           NULL, PUBLIC },
	{ "GET",    "/api/config",       report_features,         NULL, PUBLIC },
	{ "GET",    "/openapi.json",     describe,                NULL, PUBLIC },
	{ "GET",    "/system",           give_prompt,             NULL, KEYED },
	{ "POST",   "/execute",          terminal_run,            NULL, ENTERING, true },
	{ "GET",    "/execute",          terminal_list_processes, NULL, KEYED },
	{ "GET",    "/execute/*/status", terminal_read_process,   NULL, KEYED },
	{ "POST",   "/execute/*/input",  terminal_send_input,     NULL, KEYED,    true },
	{ "DELETE", "/execute/*",        terminal_kill,           NULL, KEYED,    true },
	{ "POST",   "/api/terminals",    terminal_open_shell,     NULL, ENTERING, true },
	{ "GET",    "/api/terminals",    terminal_list_shells,    NULL, KEYED },
	{ "GET",    "/api/terminals/*",  terminal_describe_shell, NULL, KEYED },
	{ "DELETE", "/api/terminals/*",  terminal_close_shell,    NULL, KEYED },
	{ "GET",    "/files/cwd",        terminal_get_folder,     NULL, ENTERING },
	{ "POST",   "/files/cwd",        terminal_change_folder,  NULL, ENTERING, true },
	{ "GET",    "/files/list",       terminal_list,           NULL, ENTERING },
	{ "GET",    "/files/read",       terminal_read,           NULL, ENTERING },
	{ "GET",    "/files/view",       terminal_view,           NULL, ENTERING },
	{ "GET",    "/files/display",    terminal_display,        NULL, ENTERING },
	{ "GET",    "/files/grep",       terminal_grep,           NULL, ENTERING },
	{ "GET",    "/files/glob",       terminal_glob,           NULL, ENTERING },
	{ "POST",   "/files/write",      terminal_write,          NULL, ENTERING, true },
	{ "POST",   "/files/replace",    terminal_replace,        NULL, ENTERING, true },
	{ "POST",   "/files/upload",     terminal_upload,         NULL, ENTERING },
	{ "POST",   "/files/mkdir",      terminal_make_folder,    NULL, ENTERING, true },
	{ "POST",   "/files/move",       terminal_move,           NULL, ENTERING, true },
	{ "DELETE", "/files/delete",     terminal_delete,         NULL, ENTERING, true },
	{ "GET",    "/proxy",            refuse_proxy,            NULL, KEYED },
};
/* clang-format on */

static void refuse(struct exchange *exchange, const struct error *err)
{
	reply_json(exchange, error_status(err),
		   json_pack("{so}", "detail", json_lossy_text(err->message)));
}

/* A chat whose folder has gone goes back to the usual one. */
static void on_folder_seen(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type != MSG_ERROR && !entries_collect(exchange, msg))
		return;
	if (msg->type == MSG_ERROR && msg->error.code == ERR_NOT_FOUND)
		terminal_set_folder(exchange, "");
	buffer_done(exchange->outputs);
	exchange->route->handler(exchange);
}

static void open_sandbox(struct exchange *exchange, const struct msg *msg UNUSED)
{
	if (exchange->wakes++ < OPENINGS)
		request_ask(exchange, (struct msg){ .type = MSG_OPEN }, open_sandbox);
	else if (!streq(terminal_path(exchange, ".") ?: ".", "."))
		request_try(exchange,
			    (struct msg){ MSG_FILE,
					  .file = { FILE_STAT, terminal_path(exchange, ".") } },
			    on_folder_seen);
	else
		exchange->route->handler(exchange);
}

static void on_body_read(struct exchange *exchange)
{
	if (exchange->route->fields && !exchange->parsed)
		reply_error(exchange, &exchange->parse_error);
	else if (exchange->route->access == ENTERING)
		open_sandbox(exchange, NULL);
	else
		exchange->route->handler(exchange);
}

static void enter_route(struct exchange *exchange)
{
	exchange->takes_multipart = exchange->route->handler == terminal_upload;
	if (!body_check_headers(exchange))
		return;
	if (exchange->route->fields)
		body_expect(exchange, JSON_BYTES_MAX, on_body_read);
	else if (exchange->takes_multipart)
		on_body_read(exchange);
	else
		body_expect(exchange, SMALL_JSON_MAX, on_body_read);
}

/* Two routes have a path within their own. */
static void shorten_path(struct exchange *exchange)
{
	const char *served = after_prefix(exchange->path, SERVE);

	if (served) {
		((struct terminal *)exchange->state)->served = served - (*served != '/');
		exchange->path = "/files/view";
	} else if (path_is_within(exchange->path, "/proxy")) {
		exchange->path = "/proxy";
	}
}

bool terminal_route(struct exchange *exchange)
{
	if (!path_is_within(exchange->path, PREFIX))
		return false;
	exchange->refuse = refuse;
	exchange->path += strlen(PREFIX);
	if (!guard_admit(exchange) ||
	    !(exchange->state = request_alloc(exchange, sizeof(struct terminal))))
		return true;
	shorten_path(exchange);
	if (!route_find(exchange, routes, COUNT(routes), "the manual's page on Open WebUI"))
		return true;
	memcpy(exchange->job, exchange->sandbox, sizeof(exchange->job));
	terminal_choose_sandbox(exchange);
	if (exchange->route->access == PUBLIC)
		exchange->route->handler(exchange);
	else if (exchange->route->handler == terminal_describe_shell &&
		 exchange_header(exchange, "Sec-WebSocket-Key"))
		terminal_upgrade(exchange);
	else if (guard_admit_caller(exchange))
		authenticate(exchange, (struct auth){ .is_free = handle_is_running(exchange->job) },
			     enter_route);
	return true;
}
