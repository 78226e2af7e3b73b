/* /v1/sandboxes/{id}/jobs/{job}: reaching a job from a second request. */

#include "supervisor/api/handlers.h"
#include "supervisor/jobs/handle.h"

static struct handle *find_running(struct exchange *exchange)
{
	struct handle *job = request_find_job(exchange);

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
	const struct handle *job = request_find_job(exchange);

	if (job) {
		call_send(job->call, (struct msg){ .type = MSG_CANCEL,
						   .key = exchange->connection->key,
						   .cancel_cause = CANCEL_KILL });
		reply_empty(exchange);
	}
}

void control_resize(struct exchange *exchange)
{
	send_to_job(exchange, (struct msg){ MSG_RESIZE, .size = exchange->fields->job.terminal });
}

void control_signal(struct exchange *exchange)
{
	send_to_job(exchange, (struct msg){ MSG_SIGNAL, .key = exchange->connection->key,
					    .signal = exchange->fields->signal });
}

static size_t on_input(struct exchange *exchange, struct slice bytes)
{
	const struct handle *job = exchange->state;

	/* The input that came with the job goes first. */
	return job->call->input.size ? 0 : call_write(job->call, bytes);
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

	if (request_switch(exchange, "eof")) {
		job->input_stays_open = false;
		call_feed(job->call, job->call->input, true);
	}
	release_job(exchange);
	reply_empty(exchange);
}

void control_input(struct exchange *exchange)
{
	struct handle *job = find_running(exchange);

	if (!job)
		return;
	/* One that has been refused may go on sending, but has no claim. */
	if (job->feeder && job->feeder->status)
		release_job(job->feeder);
	if (!job->input_stays_open || job->feeder) {
		reply_failure(exchange, ERR_CONFLICT, "the job's input is %s",
			      job->feeder ? "being written by another request"
					  : "closed; stdin_open keeps it open");
	} else if (request_admit_body(exchange, job->max_input ?: UNLIMITED)) {
		job->feeder = exchange;
		exchange->state = job;
		exchange->on_body = on_input;
		exchange->on_body_end = on_input_end;
		exchange->on_close = release_job;
		exchange->body_may_never_end = exchange_declared_size(exchange) == UNLIMITED;
		exchange_allow_silence(exchange, true);
		exchange_accept(exchange);
	}
}
