#include "supervisor/api/provision.h"

#include <stdio.h>

#include "supervisor/api/show.h"

/* Another request may take the sandbox that this one waited for. */
#define WAITS_MAX 8

static exchange_action write_next_file, ask_for_sandbox;

static void on_file_message(struct exchange *exchange, const struct msg *msg)
{
	if (request_ends_transfer(exchange, msg))
		write_next_file(exchange);
}

static void write_next_file(struct exchange *exchange)
{
	struct provision *provision = exchange->state;
	void *file = provision->next_file;

	if (!file) {
		provision->on_ready(exchange);
		return;
	}
	provision->next_file = json_object_iter_next(exchange->fields->files, file);
	request_ask(exchange,
		    (struct msg){ MSG_FILE, .file = { FILE_WRITE, json_object_iter_key(file) } },
		    on_file_message);
	call_feed(&exchange->call, json_bytes(json_object_iter_value(file)), true);
}

static void on_create_message(struct exchange *exchange, const struct msg *msg)
{
	const struct job_request *job = &exchange->fields->job;

	if (msg->type == MSG_PROGRESS && job->streamed && !job->is_background) {
		reply_event(exchange, "progress",
			    json_pack("{so}", "message", answer_to_json(msg)));
	} else if (msg->type == MSG_SANDBOX) {
		/* One that is resumed has files from before, so no failure of ours removes it. */
		exchange->owns_sandbox = !msg->info.resumed;
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", msg->info.id);
		if (!(exchange->collected = answer_to_json(msg)))
			reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	} else if (msg->type == MSG_DONE) {
		(exchange->collected ? write_next_file : ask_for_sandbox)(exchange);
	}
}

static void ask_for_sandbox(struct exchange *exchange)
{
	struct provision *provision = exchange->state;
	struct msg request = { .type = MSG_CREATE, .create = exchange->fields->sandbox };

	request.create.may_wait = provision->waits++ < WAITS_MAX;
	request_ask(exchange, request, on_create_message);
}

void provision_start(struct exchange *exchange, exchange_action *on_ready)
{
	*(struct provision *)exchange->state =
		(struct provision){ on_ready, json_object_iter(exchange->fields->files) };
	ask_for_sandbox(exchange);
}
