#include "supervisor/api/provision.h"

#include <stdio.h>

/* Another request may take the sandbox that this one waited for. */
#define WAITS_MAX 8

static json_t *text_or_null(const char *text)
{
	return *text ? json_string(text) : json_null();
}

json_t *time_to_json(uint64_t unix_ms)
{
	time_t seconds = (time_t)(unix_ms / SECOND_MS);
	struct tm parts;
	char text[64];

	if (unix_ms >= UNLIMITED || !gmtime_r(&seconds, &parts))
		return json_null();
	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", &parts);
	return json_string(text);
}

json_t *number_if(bool is_known, uint64_t value)
{
	return is_known ? json_integer((json_int_t)value) : json_null();
}

json_t *cpus_to_json(uint64_t millicpus)
{
	return millicpus % 1000 ? json_real((double)millicpus / 1000)
				: json_integer((json_int_t)millicpus / 1000);
}

/* Null for one that nothing holds. Where the kernel does not hold memory, the runner does. */
static json_t *limits_to_json(const struct limits *limits, uint64_t unenforced)
{
	if (!limits->memory)
		return json_null();
	/* clang-format off */
	return json_pack("{sI so so so}",
		"memory", (json_int_t)limits->memory,
		"cpus", unenforced >> LIMIT_CPUS & 1 ? json_null() : cpus_to_json(limits->millicpus),
		"pids", number_if(!(unenforced >> LIMIT_PIDS & 1), limits->pids),
		"disk", number_if(!(unenforced >> LIMIT_DISK & 1), limits->disk));
	/* clang-format on */
}

static json_t *unenforced_to_json(uint64_t unenforced)
{
	json_t *names = json_array();

	for (size_t limit = 0; limit < LIMIT_COUNT; limit++)
		if (unenforced >> limit & 1)
			json_array_append_new(names, json_string(limit_names[limit]));
	return names;
}

json_t *sandbox_to_json(const struct sandbox_info *info)
{
	/* clang-format off */
	return json_pack("{ss so ss ss so ss sb so so so so}",
		"id", info->id,
		"name", text_or_null(info->name),
		"tenant", info->tenant,
		"profile", info->profile,
		"image", text_or_null(info->image),
		"state", info->ready ? "ready" : info->queued ? "queued" :
			info->stopped ? "stopped" : "starting",
		"kept", info->kept,
		"created_at", time_to_json(info->created_unix_ms),
		"expires_at", time_to_json(info->expires_unix_ms),
		"limits", limits_to_json(&info->limits, info->unenforced),
		"unenforced", unenforced_to_json(info->unenforced));
	/* clang-format on */
}

void provision_done(struct exchange *exchange)
{
	struct provision *provision = exchange->state;
	struct msg removal = { .type = MSG_REMOVE,
			       .key = exchange->connection->key,
			       .sandbox = exchange->sandbox };
	struct error left_to_idle;

	if (provision->owns_sandbox && !provision->is_resumed)
		call_open(NULL, removal, NULL, NULL, &left_to_idle);
	provision->owns_sandbox = false;
	json_decref(provision->sandbox);
	provision->sandbox = NULL;
}

static void write_next_file(struct exchange *exchange);

static void on_file_message(struct exchange *exchange, const struct msg *msg)
{
	if (!msg_ends_call(msg->type))
		return;
	if (request_transfer_succeeded(exchange, msg))
		write_next_file(exchange);
	else
		provision_done(exchange);
}

static void write_next_file(struct exchange *exchange)
{
	struct provision *provision = exchange->state;
	void *file = provision->next_file;

	if (!file) {
		provision->on_ready(exchange);
		return;
	}

	const json_t *content = json_object_iter_value(file);
	struct msg request = { .type = MSG_FILE,
			       .file = { FILE_WRITE, json_object_iter_key(file) } };

	provision->next_file = json_object_iter_next(provision->fields.files, file);
	if (request_try(exchange, request, on_file_message) < 0)
		provision_done(exchange);
	else
		call_feed(&exchange->call, json_bytes(content), true);
}

static void ask_for_sandbox(struct exchange *exchange);

static void on_create_message(struct exchange *exchange, const struct msg *msg)
{
	struct provision *provision = exchange->state;

	if (msg->type == MSG_PROGRESS && provision->fields.job.streamed &&
	    !provision->fields.job.is_background) {
		reply_event(exchange, "progress",
			    json_pack("{so}", "message", json_lossy_text(msg->text)));
	} else if (msg->type == MSG_SANDBOX) {
		provision->sandbox = sandbox_to_json(&msg->info);
		provision->owns_sandbox = true;
		provision->is_resumed = msg->info.resumed;
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", msg->info.id);
	} else if (msg->type == MSG_DONE && !provision->owns_sandbox) {
		ask_for_sandbox(exchange);
	} else if (msg->type == MSG_DONE) {
		write_next_file(exchange);
	}
}

static void ask_for_sandbox(struct exchange *exchange)
{
	struct provision *provision = exchange->state;
	struct msg request = { .type = MSG_CREATE, .create = provision->fields.sandbox };

	request.create.may_wait = provision->waits++ < WAITS_MAX;
	request_ask(exchange, request, on_create_message);
}

void provision_start(struct exchange *exchange, const struct fields *fields,
		     exchange_action *on_ready)
{
	struct provision *provision = exchange->state;

	provision->fields = *fields;
	provision->on_ready = on_ready;
	provision->next_file = json_object_iter(provision->fields.files);
	ask_for_sandbox(exchange);
}
