/* /v1/sandboxes/{id}/renew and /tokens: more time for a sandbox, and a loan of it. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/provision.h"
#include "supervisor/http/body.h"
#include "supervisor/http/reply.h"

static void on_message(void *exchange, const struct msg *msg)
{
	if (msg->type == MSG_ERROR)
		router_pass_error(exchange, msg);
	else if (msg->type == MSG_SANDBOX)
		reply_json(exchange, MHD_HTTP_OK, sandbox_to_json(&msg->info));
	else if (msg->type == MSG_TOKEN)
		reply_json(exchange, MHD_HTTP_CREATED,
			   json_pack("{ss ss so}", "token", msg->key, "sandbox", msg->info.id,
				     "expires_at", time_to_json(msg->info.expires_unix_ms)));
}

static void ask(struct exchange *exchange, enum msg_type type)
{
	struct msg request = { .type = type };
	struct error err;
	AUTO_JSON json_t *body = body_take_json(exchange, &err);

	if (!body || fields_check_known(body, FIELDS_LEASE, &err) < 0 ||
	    fields_read_lease(body, &request.ttl_ms, &err) < 0)
		reply_error(exchange, &err);
	else
		router_ask(exchange, request, on_message);
}

static void on_renew_body(struct exchange *exchange)
{
	ask(exchange, MSG_RENEW);
}

static void on_mint_body(struct exchange *exchange)
{
	ask(exchange, MSG_MINT);
}

void leases_renew(struct exchange *exchange)
{
	static const struct exchange_handler handler = { body_collect, on_renew_body, NULL };

	exchange->handler = &handler;
	body_expect_small_json(exchange);
}

void leases_mint(struct exchange *exchange)
{
	static const struct exchange_handler handler = { body_collect, on_mint_body, NULL };

	exchange->handler = &handler;
	body_expect_small_json(exchange);
}
