/* /v1/sandboxes/{id}/jobs/{job}: reaching a job from a second request. */
#include <sodium.h>
#include <stdio.h>

#include "supervisor/api/handlers.h"
#include "supervisor/api/job.h"
#include "supervisor/http/body.h"
#include "supervisor/http/reply.h"

struct handle *control_find(struct exchange *exchange)
{
	struct handle *job = handle_find(exchange, exchange->job);

	if (!job)
		output_refuse_missing(exchange);
	return job;
}

static struct handle *find_running(struct exchange *exchange)
{
	struct handle *job = control_find(exchange);

	if (!job || job->call->slot)
		return job;
	reply_failure(exchange, ERR_CONFLICT, "the job has ended");
	return NULL;
}

static void send_to_job(struct exchange *exchange, struct msg msg)
{
	const struct handle *job = find_running(exchange);

	if (job && msg.type == MSG_RESIZE && !job->has_terminal) {
		reply_failure(exchange, ERR_CONFLICT, "the job has no terminal");
	} else if (job) {
		call_send(job->call, msg);
		reply_empty(exchange);
	}
}

/* It leaves a result alone, since a job may end just as it is cancelled. */
void control_cancel(struct exchange *exchange)
{
	const struct handle *job = control_find(exchange);

	if (job) {
		call_send(job->call, (struct msg){ .type = MSG_CANCEL,
						   .key = exchange->connection->key,
						   .cancel_cause = CANCEL_KILL });
		reply_empty(exchange);
	}
}

static void on_resize_body(struct exchange *exchange)
{
	struct msg msg = { .type = MSG_RESIZE };
	struct error err;
	AUTO_JSON json_t *body = body_take_json(exchange, &err);

	if (!body || fields_check_known(body, FIELDS_SIZE, &err) < 0 ||
	    fields_read_size(body, &msg.size, &err) < 0)
		reply_error(exchange, &err);
	else
		send_to_job(exchange, msg);
}

void control_resize(struct exchange *exchange)
{
	static const struct exchange_handler handler = { body_collect, on_resize_body, NULL,
							 request_is_still_authorized };

	exchange->handler = &handler;
	body_expect(exchange, SMALL_JSON_MAX);
}

static void on_signal_body(struct exchange *exchange)
{
	struct msg msg = { .type = MSG_SIGNAL, .key = exchange->connection->key };
	struct error err;
	AUTO_JSON json_t *body = body_take_json(exchange, &err);

	if (!body || fields_check_known(body, FIELDS_SIGNAL, &err) < 0 ||
	    fields_read_signal(body, &msg.signal, &err) < 0)
		reply_error(exchange, &err);
	else
		send_to_job(exchange, msg);
}

void control_signal(struct exchange *exchange)
{
	static const struct exchange_handler handler = { body_collect, on_signal_body, NULL,
							 request_is_still_authorized };

	exchange->handler = &handler;
	body_expect(exchange, SMALL_JSON_MAX);
}

static size_t on_input(struct exchange *exchange, struct slice bytes)
{
	struct handle *job = exchange->state;
	struct call *call = job->call;

	/* The input that came with the job goes first. */
	return call->input.size ? 0 : call_write(call, bytes);
}

static void release_job(struct exchange *exchange)
{
	struct handle *job = exchange->state;

	if (job)
		job->feeder = NULL;
	exchange->state = NULL;
}

static void on_input_end(struct exchange *exchange)
{
	struct handle *job = exchange->state;
	struct call *call = job->call;

	if (streq(request_parameter(exchange, "eof") ?: "", "true")) {
		job->input_stays_open = false;
		call_feed(call, call->input, true);
	}
	release_job(exchange);
	reply_empty(exchange);
}

void control_input(struct exchange *exchange)
{
	static const struct exchange_handler handler = { on_input, on_input_end, release_job,
							 request_is_still_authorized };
	struct handle *job = find_running(exchange);
	bool ends;

	if (!job || request_switch(exchange, "eof", &ends) < 0)
		return;
	/* One that has been refused may go on sending, but has no claim. */
	if (job->feeder && job->feeder->status)
		release_job(job->feeder);
	if (!job->input_stays_open || job->feeder) {
		reply_failure(exchange, ERR_CONFLICT, "the job's input is %s",
			      job->feeder ? "being written by another request"
					  : "closed; stdin_open keeps it open");
	} else {
		job->feeder = exchange;
		exchange->state = job;
		exchange->handler = &handler;
		exchange->body_may_never_end = exchange_declared_size(exchange) == UNLIMITED;
		exchange_allow_silence(exchange, true);
		exchange_accept(exchange);
	}
}
