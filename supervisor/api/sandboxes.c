/* /v1/sandboxes: making, listing, renewing and removing, and minting tokens; and /v1/gc. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/provision.h"

static void on_created(struct exchange *exchange)
{
	struct provision *provision = exchange->state;

	provision->owns_sandbox = false;
	if (provision->fields.stream) {
		reply_event(exchange, "sandbox", json_incref(provision->sandbox));
		exchange_stream_end(exchange, true);
	} else {
		reply_json(exchange, MHD_HTTP_CREATED, json_incref(provision->sandbox));
	}
}

void sandboxes_create(struct exchange *exchange)
{
	static const struct exchange_handler handler = { .on_close = provision_done };
	struct provision *provision = request_new_state(exchange, sizeof(*provision), &handler);
	struct error err;

	if (!provision)
		return;
	if (fields_read_sandbox(exchange->parsed, &provision->fields, &err) < 0)
		reply_error(exchange, &err);
	else
		provision_start(exchange, on_created);
}

static void on_listed(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	json_t *found = exchange->state;

	if (msg->type == MSG_DONE)
		reply_json(exchange, MHD_HTTP_OK,
			   *exchange->sandbox ? json_incref(json_array_get(found, 0))
					      : json_pack("{sO}", "sandboxes", found));
	else if (json_array_append_new(found, sandbox_to_json(&msg->info)) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
}

void sandboxes_list(struct exchange *exchange)
{
	struct msg request = { .type = MSG_LIST };

	if (request_switch(exchange, "all", &request.wants_all) == 0)
		request_ask_list(exchange, request, on_listed);
}

static void on_swept(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;

	if (msg->type == MSG_PROGRESS)
		json_array_append_new(exchange->state, json_lossy_text(msg->text));
	else
		reply_json(exchange, MHD_HTTP_OK, json_pack("{sO}", "removed", exchange->state));
}

void sandboxes_sweep(struct exchange *exchange)
{
	request_ask_list(exchange, (struct msg){ .type = MSG_SWEEP }, on_swept);
}

static void on_removed(void *exchange, const struct msg *msg UNUSED)
{
	reply_empty(exchange);
}

void sandboxes_stop(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_REMOVE, .removal.only_stops = true },
		    on_removed);
}

void sandboxes_remove(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_REMOVE }, on_removed);
}

static void on_lease(void *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX)
		reply_json(exchange, MHD_HTTP_OK, sandbox_to_json(&msg->info));
	else if (msg->type == MSG_TOKEN)
		reply_json(exchange, MHD_HTTP_CREATED,
			   json_pack("{ss ss so}", "token", msg->key, "sandbox", msg->info.id,
				     "expires_at", time_to_json(msg->info.expires_unix_ms)));
}

static void ask_for_lease(struct exchange *exchange, struct msg request)
{
	struct error err;

	if (fields_read_lease(exchange->parsed, &request.ttl_ms, &err) < 0)
		reply_error(exchange, &err);
	else
		request_ask(exchange, request, on_lease);
}

void sandboxes_renew(struct exchange *exchange)
{
	ask_for_lease(exchange, (struct msg){ .type = MSG_RENEW });
}

void sandboxes_mint(struct exchange *exchange)
{
	ask_for_lease(exchange, (struct msg){ .type = MSG_MINT });
}
