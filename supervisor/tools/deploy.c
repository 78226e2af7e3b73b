#include "supervisor/tools/deploy.h"

#include <inttypes.h>

#include "supervisor/tools/answer.h"
#include "supervisor/tools/invocation.h"

/* The VM chooses how many to ask for. */
#define PORT_CHANGES_MAX 128

static void answer_with(struct exchange *exchange, const char *text)
{
	invocation_answer(exchange, json_pack("{ss}", "plain_text_response", text));
}

static int add_argument(struct exchange *exchange, const char *name, const char *value)
{
	struct invocation *invocation = exchange->state;
	struct error err;

	if (spec_add(&invocation->spec, name, value, &err) == 0)
		return 0;
	reply_error(exchange, &err);
	return -1;
}

/* A sandbox that cannot list its ports has none, and the job will say why. */
static void on_port_listed(struct exchange *exchange, const struct msg *msg)
{
	struct invocation *invocation = exchange->state;
	const struct offer *offer = &exchange->offer;
	uint64_t tool = invocation->spec.job.tool;

	if (exchange->status && exchange->stream != STREAM_OPEN)
		return;
	if (msg->type == MSG_PORT)
		add_argument(exchange, "published",
			     arena_printf(&exchange->arena, "%s:%" PRIu64 " %" PRIu64 "/%s",
					  msg->port.host, msg->port.host_port, msg->port.port,
					  msg->port.is_udp ? "udp" : "tcp"));
	else if ((tool != TOOL_DOCKER_STATUS && tool != TOOL_DOCKER_VERIFY) ||
		 (add_argument(exchange, "teardown", offer->teardown) == 0 &&
		  add_argument(exchange, "forwarded", offer->forwarded) == 0 &&
		  add_argument(exchange, "host_boot_id", offer->host_boot_id) == 0))
		invocation_start_job(exchange);
}

static void list_ports(struct exchange *exchange)
{
	request_try(exchange, (struct msg){ .type = MSG_PORTS, .port.op = PORTS_LIST },
		    on_port_listed);
}

static void on_status(struct exchange *exchange, const struct msg *msg)
{
	struct deployment *deployment = &((struct invocation *)exchange->state)->deployment;

	if (msg->type == MSG_SANDBOX)
		deployment->is_stopped = msg->info.stopped;
	else if (msg->type == MSG_ERROR && msg->error.code == ERR_NOT_FOUND)
		answer_with(exchange, "There is no VM. The next call that needs one makes it.");
	else if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
	else if (deployment->is_stopped)
		answer_with(exchange, "The VM is stopped, and its disk is kept. The next call that "
				      "needs it starts it.");
	else
		list_ports(exchange);
}

static void on_removed(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DONE)
		answer_with(exchange, "Removed the VM, with its images, containers and volumes.");
	else if (msg->error.code == ERR_NOT_FOUND)
		answer_with(exchange, "There is no VM to remove.");
	else
		request_pass_error(exchange, msg);
}

/* The only unnamed VM is the default sandbox. It is removed only if it is stopped. */
static void on_gc_listed(struct exchange *exchange, const struct msg *msg)
{
	struct invocation *invocation = exchange->state;
	const json_t *given = json_object_get(invocation->spec.arguments.values, "hours");
	double age_ms = (json_is_number(given) ? json_number_value(given) : 24) * (double)HOUR_MS;

	if (msg->type == MSG_SANDBOX)
		invocation->deployment.is_garbage =
			msg->info.stopped && streq(msg->info.profile, exchange->offer.profile) &&
			(double)msg->info.used_unix_ms + age_ms <= (double)clock_ms(CLOCK_REALTIME);
	else if (msg->type == MSG_ERROR && msg->error.code != ERR_NOT_FOUND)
		request_pass_error(exchange, msg);
	else if (invocation->deployment.is_garbage)
		request_try(exchange,
			    (struct msg){ .type = MSG_REMOVE, .removal.only_if_stopped = true },
			    on_removed);
	else
		answer_with(exchange, "No unnamed VM of yours has been stopped for that long.");
}

static void take_next_field(struct exchange *exchange);

static void on_port_changed(struct exchange *exchange, const struct msg *msg)
{
	struct deployment *deployment = &((struct invocation *)exchange->state)->deployment;
	const char *listener = deployment->field + strcspn(deployment->field, " ");

	if (msg->type == MSG_PORT)
		buffer_printf(&deployment->ports, "\n%s://%s:%" PRIu64 " leads to%.200s",
			      msg->port.is_udp ? "udp" : "http", msg->port.host,
			      msg->port.host_port, listener);
	else if (msg->type == MSG_ERROR && *deployment->field == DEPLOY_PUBLISH)
		buffer_printf(&deployment->ports, "\nNot published on the host:%.200s (%s)",
			      listener, msg->error.message);
	if (msg->type != MSG_PORT)
		take_next_field(exchange);
}

static void take_next_field(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	struct deployment *deployment = &invocation->deployment;
	const char *field = deployment->field = slice_take_field(&deployment->fields);
	AUTO_BUFFER struct buffer text = { 0 };
	char *rest;
	uint64_t port = strtoull(field + (*field != '\0'), &rest, 10);

	if ((*field == DEPLOY_PUBLISH || *field == DEPLOY_WITHDRAW) && port && port <= UINT16_MAX &&
	    deployment->port_changes_left) {
		deployment->port_changes_left--;
		request_try(exchange,
			    (struct msg){ .type = MSG_PORTS,
					  .port = { .op = *field == DEPLOY_PUBLISH ? PORTS_PUBLISH
										   : PORTS_WITHDRAW,
						    .port = port,
						    .is_udp = after_prefix(rest, "/udp") } },
			    on_port_changed);
		return;
	}
	while (*field && *field != DEPLOY_TEXT && *field != DEPLOY_FAILURE)
		field = slice_take_field(&deployment->fields);
	if (buffer_printf(&text, "%.*s", (int)(4 * TOOL_TEXT_MAX),
			  *field ? field + 1 : "the tool gave no answer") < 0 ||
	    buffer_append(&text, buffer_bytes(&deployment->ports),
			  buffer_size(&deployment->ports)) < 0)
		invocation_answer(exchange, NULL);
	else
		invocation_answer(exchange,
				  json_pack("{so}",
					    *field == DEPLOY_TEXT ? "plain_text_response" : "error",
					    json_lossy(buffer_slice(&text))));
}

/* The job has succeeded, and its output names the ports to change. */
static void on_success(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	uint64_t tool = invocation->spec.job.tool;

	if (tool == TOOL_DOCKER_RUN || tool == TOOL_DOCKER_COMPOSE || tool == TOOL_DOCKER_START ||
	    tool == TOOL_DOCKER_STOP || tool == TOOL_DOCKER_RM)
		invocation->deployment.port_changes_left = PORT_CHANGES_MAX;
	invocation->deployment.fields = buffer_slice(&invocation->output);
	take_next_field(exchange);
}

void deploy_begin(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	uint64_t tool = invocation->spec.job.tool;

	invocation->on_success = on_success;
	if (tool == TOOL_DOCKER_GC)
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), DEFAULT_SANDBOX);
	if (tool == TOOL_DOCKER_GC || tool == TOOL_DOCKER_STATUS)
		request_try(exchange, (struct msg){ .type = MSG_LIST },
			    tool == TOOL_DOCKER_GC ? on_gc_listed : on_status);
	else if (tool == TOOL_DOCKER_SANDBOX_RM)
		request_try(exchange, (struct msg){ .type = MSG_REMOVE }, on_removed);
	else
		list_ports(exchange);
}
