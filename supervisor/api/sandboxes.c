/* /v1/sandboxes, with their tokens and ports; and /v1/snapshots, /v1/gc, /v1/reload and
 * /v1/restart. */
#include "common/base/units.h"
#include "supervisor/api/handlers.h"
#include "supervisor/api/provision.h"
#include "supervisor/api/show.h"

static void on_created(struct exchange *exchange)
{
	exchange->owns_sandbox = false;
	if (exchange->fields->job.streamed)
		reply_last_event(exchange, "sandbox", json_incref(exchange->collected));
	else
		reply_json(exchange, MHD_HTTP_CREATED, json_incref(exchange->collected));
}

void sandboxes_create(struct exchange *exchange)
{
	if ((exchange->state = request_alloc(exchange, sizeof(struct provision))))
		provision_start(exchange, on_created);
}

/* Each of the other routes is one request to the core, whose answers make the reply. */
struct relay {
	unsigned status;
	const char *list; /* the member that holds them all; NULL if there is only one */
};

struct label_search {
	struct strings labels;
	bool lacks_one;
};

static enum MHD_Result find_label(void *context, enum MHD_ValueKind kind UNUSED, const char *name,
				  const char *wanted)
{
	struct label_search *search = context;
	bool is_found = !streq(name, "label");

	for (size_t i = 0; !is_found && i < search->labels.count; i++) {
		const char *rest = after_prefix(search->labels.items[i], wanted);

		is_found = rest && *rest == (strchr(wanted, '=') ? '\0' : '=');
	}
	search->lacks_one |= !is_found;
	return MHD_YES;
}

/* Each `label` of the query is NAME=VALUE, or a name with any value. */
static bool is_filtered_out(const struct exchange *exchange, const struct sandbox_info *info)
{
	struct label_search search = { info->attributes.labels };

	MHD_get_connection_values(exchange->connection->http, MHD_GET_ARGUMENT_KIND, find_label,
				  &search);
	return search.lacks_one;
}

static void on_relayed(struct exchange *exchange, const struct msg *msg)
{
	const struct relay *relay = exchange->state;
	json_t *all = exchange->collected;

	if (msg->type == MSG_SANDBOX && is_filtered_out(exchange, &msg->info))
		return;
	if (msg->type != MSG_DONE && json_array_append_new(all, answer_to_json(msg)) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	else if (msg_ends_call(msg->type) && relay->status == MHD_HTTP_NO_CONTENT)
		reply_empty(exchange);
	else if (msg_ends_call(msg->type))
		reply_json(exchange, relay->status,
			   relay->list ? json_pack("{sO}", relay->list, all)
				       : json_incref(json_array_get(all, 0)));
}

static void relay(struct exchange *exchange, struct msg request, unsigned status, const char *list)
{
	struct relay *relay = exchange->state = request_alloc(exchange, sizeof(*relay));

	if (!relay)
		return;
	*relay = (struct relay){ status, list };
	exchange->collected = json_array();
	request_ask(exchange, request, on_relayed);
}

void sandboxes_list(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_LIST, .wants_all = request_switch(exchange, "all") },
	      MHD_HTTP_OK, *exchange->sandbox ? NULL : "sandboxes");
}

void sandboxes_sweep(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_SWEEP }, MHD_HTTP_OK, "removed");
}

void sandboxes_reload(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_REREAD }, MHD_HTTP_NO_CONTENT, NULL);
}

void sandboxes_restart(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_RESTART }, MHD_HTTP_NO_CONTENT, NULL);
}

void sandboxes_stop(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_REMOVE, .removal.only_stops = true }, MHD_HTTP_NO_CONTENT,
	      NULL);
}

void sandboxes_remove(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_REMOVE }, MHD_HTTP_NO_CONTENT, NULL);
}

void sandboxes_renew(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_RENEW, .ttl_ms = exchange->fields->sandbox.ttl_ms },
	      MHD_HTTP_OK, NULL);
}

void sandboxes_mint(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_MINT, .ttl_ms = exchange->fields->sandbox.ttl_ms },
	      MHD_HTTP_CREATED, NULL);
}

void sandboxes_fork(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_FORK, .create = exchange->fields->sandbox },
	      MHD_HTTP_CREATED, "sandboxes");
}

void snapshots_take(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_TAKE_SNAPSHOT, .create = exchange->fields->sandbox },
	      MHD_HTTP_CREATED, NULL);
}

void snapshots_list(struct exchange *exchange)
{
	relay(exchange,
	      (struct msg){ MSG_LIST_SNAPSHOTS, .wants_all = request_switch(exchange, "all") },
	      MHD_HTTP_OK, *exchange->sandbox ? NULL : "snapshots");
}

void snapshots_delete(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_DELETE_SNAPSHOT }, MHD_HTTP_NO_CONTENT, NULL);
}

void ports_publish(struct exchange *exchange)
{
	const struct fields *fields = exchange->fields;
	struct msg request = { MSG_PORTS,
			       .port = { PORTS_PUBLISH, fields->job.port, fields->host_port,
					 .is_udp = fields->protocol == PROTOCOL_UDP } };

	relay(exchange, request, MHD_HTTP_CREATED, NULL);
}

void ports_list(struct exchange *exchange)
{
	relay(exchange, (struct msg){ MSG_PORTS, .port.op = PORTS_LIST }, MHD_HTTP_OK, "ports");
}

void ports_withdraw(struct exchange *exchange)
{
	const char *protocol = request_parameter(exchange, "protocol") ?: "tcp";
	struct msg request = { .type = MSG_PORTS,
			       .port = { PORTS_WITHDRAW, .is_udp = streq(protocol, "udp") } };
	struct error err;

	if (!request.port.is_udp && !streq(protocol, "tcp"))
		reply_failure(exchange, ERR_INVALID, "protocol: expected tcp or udp");
	else if (quantity_parse(UNIT_COUNT, exchange->job, &request.port.port, &err) < 0)
		reply_failure(exchange, ERR_INVALID, "port: \"%s\" is not a number", exchange->job);
	else
		relay(exchange, request, MHD_HTTP_NO_CONTENT, NULL);
}
