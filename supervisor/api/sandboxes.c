/* /v1/sandboxes: making, listing, renewing and removing, and minting tokens; and /v1/gc. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/provision.h"

static void on_created(struct exchange *exchange)
{
	struct provision *provision = exchange->state;

	provision->owns_sandbox = false;
	if (exchange->fields->job.streamed) {
		reply_event(exchange, "sandbox", json_incref(provision->sandbox));
		exchange_stream_end(exchange, true);
	} else {
		reply_json(exchange, MHD_HTTP_CREATED, json_incref(provision->sandbox));
	}
}

void sandboxes_create(struct exchange *exchange)
{
	if (request_new_state(exchange, sizeof(struct provision), provision_done))
		provision_start(exchange, exchange->fields, on_created);
}

static void on_listed(struct exchange *exchange, const struct msg *msg)
{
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
	request_ask_list(exchange,
			 (struct msg){ MSG_LIST, .wants_all = request_switch(exchange, "all") },
			 on_listed);
}

static void on_swept(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_PROGRESS)
		json_array_append_new(exchange->state, json_lossy_text(msg->text));
	else
		reply_json(exchange, MHD_HTTP_OK, json_pack("{sO}", "removed", exchange->state));
}

void sandboxes_sweep(struct exchange *exchange)
{
	request_ask_list(exchange, (struct msg){ .type = MSG_SWEEP }, on_swept);
}

void sandboxes_stop(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_REMOVE, .removal.only_stops = true },
		    request_reply_empty);
}

void sandboxes_remove(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_REMOVE }, request_reply_empty);
}

static void on_lease(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX)
		reply_json(exchange, MHD_HTTP_OK, sandbox_to_json(&msg->info));
	else if (msg->type == MSG_TOKEN)
		reply_json(exchange, MHD_HTTP_CREATED,
			   json_pack("{ss ss so}", "token", msg->key, "sandbox", msg->info.id,
				     "expires_at", time_to_json(msg->info.expires_unix_ms)));
}

void sandboxes_renew(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ MSG_RENEW, .ttl_ms = exchange->fields->sandbox.ttl_ms },
		    on_lease);
}

void sandboxes_mint(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ MSG_MINT, .ttl_ms = exchange->fields->sandbox.ttl_ms },
		    on_lease);
}
