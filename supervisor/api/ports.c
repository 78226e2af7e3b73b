/* /v1/sandboxes/{id}/ports: publishing, listing and withdrawing. */
#include "common/base/units.h"
#include "supervisor/api/handlers.h"

static void on_message(struct exchange *exchange, const struct msg *msg)
{
	json_t *found = exchange->state;

	if (msg->type == MSG_PORT)
		json_array_append_new(found,
				      json_pack("{sI ss ss sI}", "port", (json_int_t)msg->port.port,
						"protocol", msg->port.is_udp ? "udp" : "tcp",
						"host", msg->port.host, "host_port",
						(json_int_t)msg->port.host_port));
	else if (streq(exchange->method, "GET"))
		reply_json(exchange, MHD_HTTP_OK, json_pack("{sO}", "ports", found));
	else if (streq(exchange->method, "POST"))
		reply_json(exchange, MHD_HTTP_CREATED, json_incref(json_array_get(found, 0)));
	else
		reply_empty(exchange);
}

void ports_publish(struct exchange *exchange)
{
	const struct fields *fields = exchange->fields;
	struct msg request = { MSG_PORTS,
			       .port = { PORTS_PUBLISH, fields->job.port, fields->host_port,
					 .is_udp = fields->protocol == PROTOCOL_UDP } };

	request_ask_list(exchange, request, on_message);
}

void ports_list(struct exchange *exchange)
{
	request_ask_list(exchange, (struct msg){ .type = MSG_PORTS, .port.op = PORTS_LIST },
			 on_message);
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
		request_ask(exchange, request, on_message);
}
