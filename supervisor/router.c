#include "supervisor/router.h"

#include <stdio.h>

#include "supervisor/api/handlers.h"
#include "supervisor/authenticate.h"
#include "supervisor/client/settings.h"
#include "supervisor/e2b/e2b.h"
#include "supervisor/http/body.h"
#include "supervisor/http/guard.h"
#include "supervisor/http/route.h"
#include "supervisor/jobs/handle.h"
#include "supervisor/preview/preview.h"
#include "supervisor/terminal/terminal.h"
#include "supervisor/tools/invocation.h"

enum access {
	PUBLIC = ROUTE_PUBLIC,
	KEYED,
	/* Keyed, and a stopped sandbox is started for it. */
	ENTERING,
	/* Keyed, and likely to ask next which tools are on offer. */
	FOR_TOOLS,
	/* It steers a job that is running, which a tenant must be able to do beyond max_rate. */
	UNMETERED
};

/*
 * `parameters` are those that its query may have. `fields` are the sets that its JSON body may
 * have, or 0 if its handler sees to the body.
 */
/* clang-format off */
static const struct route routes[] = {
	{ "GET",    "/health",                       health_report,    NULL,   PUBLIC },
	{ "GET",    "/v1/health",                    health_report,    NULL,   PUBLIC },
	{ "GET",    "/tools",                        llama_list,       NULL,   FOR_TOOLS },
	{ "POST",   "/tools",                        llama_call,       NULL,   FOR_TOOLS },
	{ "POST",   "/mcp",                          mcp_post,         NULL,   FOR_TOOLS },
	{ "GET",    "/openapi.json",                 assets_serve,     NULL,   PUBLIC },
	{ "GET",    "/",                             assets_serve,     NULL,   PUBLIC },
	{ "GET",    "/console/*",                    assets_serve,     NULL,   PUBLIC },
	{ "GET",    "/v1/probe",                     assets_serve,     NULL,   KEYED },
	{ "GET",    "/v1/activity",                  activity_report,  NULL,   KEYED },
	{ "GET",    "/metrics",                      status_metrics,   NULL,   KEYED },
	{ "GET",    "/v1/status",                    status_report,    "all",  KEYED },
	{ "POST",   "/v1/gc",                        sandboxes_sweep,  NULL,   KEYED },
	{ "POST",   "/v1/reload",                    sandboxes_reload, NULL,   KEYED },
	{ "POST",   "/v1/restart",                   sandboxes_restart, NULL,  KEYED },
	{ "POST",   "/v1/run",                       jobs_start,       NULL,   KEYED,    FIELDS_SANDBOX | FIELDS_JOB },
	{ "POST",   "/v1/sandboxes",                 sandboxes_create, NULL,   KEYED,    FIELDS_SANDBOX },
	{ "GET",    "/v1/sandboxes",                 sandboxes_list,   "all label", KEYED },
	{ "GET",    "/v1/sandboxes/*",               sandboxes_list,   NULL,   KEYED },
	{ "DELETE", "/v1/sandboxes/*",               sandboxes_remove, NULL,   KEYED },
	{ "POST",   "/v1/sandboxes/*/stop",          sandboxes_stop,   NULL,   KEYED },
	{ "POST",   "/v1/sandboxes/*/renew",         sandboxes_renew,  NULL,   ENTERING, FIELDS_LEASE },
	{ "POST",   "/v1/sandboxes/*/tokens",        sandboxes_mint,   NULL,   ENTERING, FIELDS_LEASE },
	{ "POST",   "/v1/sandboxes/*/fork",          sandboxes_fork,   NULL,   ENTERING, FIELDS_FORK },
	{ "POST",   "/v1/sandboxes/*/snapshots",     snapshots_take,   NULL,   ENTERING, FIELDS_SNAPSHOT },
	{ "GET",    "/v1/snapshots",                 snapshots_list,   "all",  KEYED },
	{ "GET",    "/v1/snapshots/*",               snapshots_list,   NULL,   KEYED },
	{ "DELETE", "/v1/snapshots/*",               snapshots_delete, NULL,   KEYED },
	{ "POST",   "/v1/sandboxes/*/exec",          jobs_start,       NULL,   ENTERING, FIELDS_JOB },
	{ "POST",   "/v1/sandboxes/*/code",          code_run,         NULL,   ENTERING, FIELDS_CELL },
	{ "GET",    "/v1/sandboxes/*/files",         files_read,       "path owner", ENTERING },
	{ "PUT",    "/v1/sandboxes/*/files",         files_write,      "path owner metadata", ENTERING },
	{ "DELETE", "/v1/sandboxes/*/files",         entries_delete,   "path owner", ENTERING },
	{ "GET",    "/v1/sandboxes/*/files/list",    entries_list,     "path depth owner", ENTERING },
	{ "GET",    "/v1/sandboxes/*/files/stat",    entries_stat,     "path owner", ENTERING },
	{ "POST",   "/v1/sandboxes/*/files/move",    entries_move,     NULL,   ENTERING, FIELDS_MOVE },
	{ "POST",   "/v1/sandboxes/*/files/mkdir",   entries_mkdir,    NULL,   ENTERING, FIELDS_PATH },
	{ "GET",    "/v1/sandboxes/*/files/watch",   watch_stream,     "path recursive", ENTERING },
	{ "GET",    "/v1/sandboxes/*/contexts",      code_list_contexts, "user", ENTERING },
	{ "DELETE", "/v1/sandboxes/*/contexts/*",    code_remove_context, "user", ENTERING },
	{ "POST",   "/v1/sandboxes/*/contexts/*/restart", code_restart_context, "user", ENTERING },
	{ "GET",    "/v1/sandboxes/*/archive",       files_pack,       "path", ENTERING },
	{ "PUT",    "/v1/sandboxes/*/archive",       files_unpack,     "path keep_types", ENTERING },
	{ "POST",   "/v1/sandboxes/*/ports",         ports_publish,    NULL,   ENTERING, FIELDS_PORT },
	{ "GET",    "/v1/sandboxes/*/ports",         ports_list,       NULL,   KEYED },
	{ "DELETE", "/v1/sandboxes/*/ports/*",       ports_withdraw,   "protocol", KEYED },
	{ "POST",   "/v1/sandboxes/*/previews",      preview_create,   NULL,   ENTERING, FIELDS_PREVIEW },
	{ "POST",   "/v1/sandboxes/*/connect",       jobs_connect,     NULL,   ENTERING, FIELDS_CONNECT },
	{ "GET",    "/v1/sandboxes/*/jobs",          output_list_jobs, NULL,   KEYED },
	{ "GET",    "/v1/sandboxes/*/jobs/*",        output_inspect,   NULL,   KEYED },
	{ "GET",    "/v1/sandboxes/*/jobs/*/output", output_read,      "offset encoding stream follow hold", KEYED },
	{ "POST",   "/v1/sandboxes/*/jobs/*/resize", control_resize,   NULL,   UNMETERED, FIELDS_SIZE },
	{ "DELETE", "/v1/sandboxes/*/jobs/*",        control_cancel,   NULL,   UNMETERED },
	{ "POST",   "/v1/sandboxes/*/jobs/*/signal", control_signal,   NULL,   UNMETERED, FIELDS_SIGNAL },
	{ "POST",   "/v1/sandboxes/*/jobs/*/stdin",  control_input,    "eof",  UNMETERED },
};
/* clang-format on */

/* The query parameters that are true or false. */
#define SWITCHES "all eof follow hold keep_types recursive stream"

static bool has_word(const char *words, const char *wanted)
{
	for (size_t length; (length = strcspn(words, " "));
	     words += length + (words[length] == ' '))
		if (length == strlen(wanted) && memcmp(words, wanted, length) == 0)
			return true;
	return false;
}

static enum MHD_Result check_parameter(void *context, enum MHD_ValueKind kind UNUSED,
				       const char *name, size_t name_size, const char *value,
				       size_t value_size)
{
	struct exchange *exchange = context;

	if (!has_word(exchange->route->parameters ?: "", name) || strlen(name) != name_size)
		reply_failure(exchange, ERR_INVALID, "%.64s: unknown query parameter", name);
	else if (!value || strlen(value) != value_size)
		reply_failure(exchange, ERR_INVALID, "%s: it needs a value, with no NUL", name);
	else if (value != request_parameter(exchange, name) && !has_word("label metadata", name))
		reply_failure(exchange, ERR_INVALID, "%s: it is given twice", name);
	else if (has_word(SWITCHES, name) && !has_word("true false", value))
		reply_failure(exchange, ERR_INVALID, "%s: expected true or false, found \"%.64s\"",
			      name, value);
	return exchange->status ? MHD_NO : MHD_YES;
}

/* It may run on a worker. */
static void read_fields(struct exchange *exchange)
{
	struct fields *fields = arena_alloc(&exchange->arena, 1, sizeof(*fields));

	body_parse(exchange);
	if (fields && exchange->parsed &&
	    fields_read(exchange->parsed, exchange->route->fields, &exchange->arena, fields,
			&exchange->parse_error) == 0)
		exchange->fields = fields;
}

static void on_fields_read(struct exchange *exchange)
{
	if (exchange->fields)
		exchange->route->handler(exchange);
	else
		reply_error(exchange, &exchange->parse_error);
}

static void enter_route(struct exchange *exchange)
{
	const struct route *route = exchange->route;
	bool may_be_large = route->fields & (FIELDS_SANDBOX | FIELDS_JOB | FIELDS_MOVE |
					     FIELDS_PATH | FIELDS_FORK | FIELDS_CELL);

	/* llama-server's protocol and MCP both allow unknown query parameters. */
	if (!exchange->refuse)
		MHD_get_connection_values_n(exchange->connection->http, MHD_GET_ARGUMENT_KIND,
					    check_parameter, exchange);
	if (exchange->status || !body_check_headers(exchange))
		return;
	if (route->access == UNMETERED)
		exchange->may_proceed = request_is_still_authorized;
	if (route->fields) {
		body_expect(exchange, may_be_large ? JSON_BYTES_MAX : SMALL_JSON_MAX,
			    on_fields_read);
		exchange->parse_body = read_fields;
	} else {
		route->handler(exchange);
	}
}

static struct auth auth_of(struct exchange *exchange)
{
	unsigned access = exchange->route->access;

	return (struct auth){ .is_free = access == UNMETERED && handle_is_running(exchange->job),
			      .enters = access == ENTERING,
			      .is_for_metrics = exchange->route->handler == status_metrics,
			      .is_for_reload = exchange->route->handler == sandboxes_reload,
			      .wants_offer = access == FOR_TOOLS && invocation_expect(exchange) };
}

void router_route(struct exchange *exchange)
{
	/* The service manager knows nothing of the policy. */
	bool is_managers = exchange->connection->is_unix && streq(exchange->path, "/v1/reload");
	const char *prefix = is_managers ? "" : settings.api_prefix;
	bool has_prefix = !*prefix || path_is_within(exchange->path, prefix);

	if (preview_route(exchange))
		return;
	if (has_prefix)
		exchange->path += strlen(prefix);
	if (has_prefix && streq(exchange->path, "/tools"))
		exchange->refuse = llama_refuse;
	else if (has_prefix && streq(exchange->path, "/mcp"))
		exchange->refuse = mcp_refuse;
	if (e2b_route(exchange, has_prefix) || (has_prefix && terminal_route(exchange)) ||
	    !guard_admit(exchange))
		return;
	if (!has_prefix) {
		reply_failure(exchange, ERR_NOT_FOUND, "every route here starts with %s", prefix);
		return;
	}
	if (!route_find(exchange, routes, COUNT(routes), FORMAT("%s/openapi.json", prefix)))
		return;
	if (exchange->route->access == PUBLIC)
		exchange->route->handler(exchange);
	else if (guard_admit_caller(exchange))
		authenticate(exchange, auth_of(exchange), enter_route);
}
