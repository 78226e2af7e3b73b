#include "supervisor/e2b/state.h"

#include "supervisor/e2b/wire.h"

/* The SDK asks for one each 50 s. */
#define KEEPALIVE_MS (25 * SECOND_MS)

const char *e2b_label(const struct sandbox_info *info, const char *name, const char *fallback)
{
	const struct strings labels = info->attributes.labels;

	for (size_t i = 0; i < labels.count; i++) {
		const char *rest = after_prefix(labels.items[i], name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return fallback;
}

const char *e2b_template(const struct sandbox_info *info)
{
	return e2b_label(info, TEMPLATE_LABEL,
			 info->image && *info->image ? info->image : info->profile);
}

static void on_found(struct exchange *exchange, const struct msg *msg)
{
	struct e2b *it = e2b_of(exchange);
	struct error err;
	struct msg copy;

	if (msg->type != MSG_SANDBOX) {
		it->then(exchange);
	} else if (msg_copy(msg, &exchange->arena, &copy, &err) < 0) {
		reply_error(exchange, &err);
	} else {
		it->info = copy.info;
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", it->info.id);
	}
}

void e2b_look_up(struct exchange *exchange, exchange_action *then)
{
	e2b_of(exchange)->then = then;
	request_ask(exchange, (struct msg){ .type = MSG_LIST }, on_found);
}

const char *e2b_path(struct exchange *exchange, const char *path)
{
	return *path == '/' || path_is_within(path, "~")
		       ? path
		       : arena_printf(&exchange->arena, "~/%s", path);
}

struct file_request e2b_file(struct exchange *exchange, enum file_op op, const char *path)
{
	const struct e2b *it = e2b_of(exchange);

	return (struct file_request){ op, e2b_path(exchange, path), .owner = it->user,
				      .owner_is_optional = it->user_is_optional };
}

static void send_frame(struct exchange *exchange, uint8_t flags, json_t *value)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
	uint32_t size = htobe32(text ? (uint32_t)strlen(text) : 0);

	json_decref(value);
	exchange->sends_events = true;
	exchange_stream_open(exchange, "application/connect+json");
	if (!text)
		exchange_stream_end(exchange, false);
	exchange_stream_write(exchange, &flags, 1);
	exchange_stream_write(exchange, &size, sizeof(size));
	exchange_stream_write(exchange, text, be32toh(size));
	e2b_of(exchange)->quiet_ms = now_ms();
}

void e2b_send_frame(struct exchange *exchange, json_t *value)
{
	send_frame(exchange, 0, value);
}

void e2b_end_stream(struct exchange *exchange, json_t *value)
{
	send_frame(exchange, FRAME_IS_LAST, value);
	exchange_stream_end(exchange, true);
}

bool e2b_needs_keepalive(struct exchange *exchange)
{
	uint64_t due_ms = e2b_of(exchange)->quiet_ms + KEEPALIVE_MS, now = now_ms();

	timer_set(exchange->pause, now < due_ms ? due_ms - now : KEEPALIVE_MS);
	return now >= due_ms;
}

void e2b_fail(struct exchange *exchange, int errnum, const char *message)
{
	struct error err;

	error_set(&err, errnum == E2B_NOT_OFFERED ? ERR_INVALID : ERR_CONFLICT, "%s", message);
	err.errnum = errnum;
	reply_error(exchange, &err);
}

struct refusal {
	unsigned status;
	const char *code; /* Connect's */
};

/* To envd's clients a 404 means that a file is missing, and a 409 that one exists. */
static struct refusal envd_refusal(const struct error *err)
{
	static const struct refusal by_code[ERR_COUNT] = {
		[ERR_INVALID] = { 400, "invalid_argument" },
		[ERR_UNAUTHENTICATED] = { 401, "unauthenticated" },
		[ERR_DENIED] = { 403, "permission_denied" },
		[ERR_NOT_FOUND] = { 404, "not_found" },
		[ERR_CONFLICT] = { 400, "invalid_argument" },
		[ERR_TOO_LARGE] = { 413, "out_of_range" },
		[ERR_OVER_QUOTA] = { 429, "resource_exhausted" },
		[ERR_UNAVAILABLE] = { 503, "internal" },
	};

	if (err->errnum == E2B_IS_GONE || after_prefix(err->message, "there is no sandbox") ||
	    (err->code == ERR_CONFLICT && after_prefix(err->message, "the sandbox ")))
		return (struct refusal){ MHD_HTTP_BAD_GATEWAY, "unavailable" };
	if (err->errnum == E2B_NOT_OFFERED)
		return (struct refusal){ MHD_HTTP_NOT_IMPLEMENTED, "unimplemented" };
	if (err->errnum == E2B_EXISTS)
		return (struct refusal){ MHD_HTTP_CONFLICT, "already_exists" };
	if (err->errnum == E2B_TIMED_OUT)
		return (struct refusal){ MHD_HTTP_GATEWAY_TIMEOUT, "deadline_exceeded" };
	if (err->code == ERR_TOO_LARGE && strstr(err->message, strerror(ENOSPC)))
		return (struct refusal){ MHD_HTTP_INSUFFICIENT_STORAGE, "internal" };
	return by_code[err->code == ERR_INVALID && after_prefix(err->message, "user: ")
			       ? ERR_UNAUTHENTICATED
			       : err->code];
}

void e2b_refuse(struct exchange *exchange, const struct error *err)
{
	const struct e2b *it = e2b_of(exchange);
	const char *message = err->code == ERR_CONFLICT && strstr(err->message, "has just stopped")
				      ? E2B_IS_PAUSED
				      : err->message;
	struct refusal refusal = envd_refusal(err);

	if (it->protocol == CONTROL && err->errnum != E2B_NOT_OFFERED)
		refusal.status = error_status(err);

	/* The SDK looks for those words. */
	json_t *body = json_pack(
		"{so so}", "code",
		it->protocol == CONNECT ? json_string(refusal.code) : json_integer(refusal.status),
		"message",
		json_lossy_text(FORMAT(
			"%s%s",
			refusal.status == MHD_HTTP_BAD_GATEWAY ? "The sandbox was not found: " : "",
			message)));

	if (exchange->sends_events)
		e2b_end_stream(exchange, json_pack("{so}", "error", body));
	else
		reply_json(exchange, refusal.status, body);
}
