/* /v1/sandboxes/{id}/jobs/{job}: reaching a streamed job from a second request while it runs. */
#include <sodium.h>
#include <stdio.h>

#include "supervisor/api/handlers.h"
#include "supervisor/api/job.h"
#include "supervisor/http/body.h"
#include "supervisor/http/reply.h"

static LIST_HEAD(, job) running = LIST_HEAD_INITIALIZER(running);

void control_register(struct job *job, const struct sandbox_info *sandbox)
{
	uint8_t random[JOB_ID_LENGTH / 2];

	randombytes_buf(random, sizeof(random));
	sodium_bin2hex(job->id, sizeof(job->id), random, sizeof(random));
	snprintf(job->sandbox_id, sizeof(job->sandbox_id), "%s", sandbox->id);
	snprintf(job->sandbox_name, sizeof(job->sandbox_name), "%s", sandbox->name);
	LIST_INSERT_HEAD(&running, job, entry);
}

void control_unregister(struct job *job)
{
	if (*job->id)
		LIST_REMOVE(job, entry);
	*job->id = '\0';
	if (job->feeder) {
		job->feeder->state = NULL;
		reply_failure(job->feeder, ERR_CONFLICT, "the job ended before its input did");
	}
	job->feeder = NULL;
}

bool control_is_running(const char *job_id)
{
	const struct job *job;

	LIST_FOREACH(job, &running, entry)
		if (streq(job->id, job_id))
			return true;
	return false;
}

/* Answers 404 if there is none. */
static struct job *find_job(struct exchange *exchange)
{
	const struct connection *caller = exchange->connection;
	struct job *job;

	LIST_FOREACH(job, &running, entry)
		if (job->exchange->connection->tenant == caller->tenant &&
		    (!*caller->only_sandbox || streq(caller->only_sandbox, job->sandbox_id)) &&
		    streq(job->id, exchange->job) &&
		    (streq(job->sandbox_id, exchange->sandbox) ||
		     streq(job->sandbox_name, exchange->sandbox)))
			return job;
	reply_failure(exchange, ERR_NOT_FOUND, "there is no running job \"%s\" in sandbox \"%s\"",
		      exchange->job, exchange->sandbox);
	return NULL;
}

void control_inspect(struct exchange *exchange)
{
	const struct job *job = find_job(exchange);

	if (job)
		reply_json(exchange, MHD_HTTP_OK,
			   json_pack("{ss ss}", "id", job->id, "status", "running"));
}

static void send_to_job(struct exchange *exchange, struct msg msg)
{
	struct job *job = find_job(exchange);

	if (job) {
		call_send(&job->exchange->call, msg);
		reply_empty(exchange);
	}
}

void control_cancel(struct exchange *exchange)
{
	send_to_job(exchange, (struct msg){ .type = MSG_CANCEL });
}

static void on_signal_body(struct exchange *exchange)
{
	struct msg msg = { .type = MSG_SIGNAL };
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
							 router_is_still_vouched_for };

	exchange->handler = &handler;
	body_expect_small_json(exchange);
}

static size_t on_input(struct exchange *exchange, struct slice bytes)
{
	struct job *job = exchange->state;
	struct call *call = &job->exchange->call;

	/* The input that came with the job goes first. */
	return call->input.size ? 0 : call_write(call, bytes);
}

static void release_job(struct exchange *exchange)
{
	struct job *job = exchange->state;

	if (job)
		job->feeder = NULL;
	exchange->state = NULL;
}

static void on_input_end(struct exchange *exchange)
{
	struct job *job = exchange->state;
	struct call *call = &job->exchange->call;

	if (streq(router_parameter(exchange, "eof") ?: "", "true")) {
		job->fields.input_stays_open = false;
		call_feed(call, call->input, true);
	}
	release_job(exchange);
	reply_empty(exchange);
}

void control_input(struct exchange *exchange)
{
	static const struct exchange_handler handler = { on_input, on_input_end, release_job,
							 router_is_still_vouched_for };
	struct job *job = find_job(exchange);
	bool ends;

	if (!job || router_switch(exchange, "eof", &ends) < 0)
		return;
	/* One that has been refused may go on sending, but has no claim. */
	if (job->feeder && job->feeder->status)
		release_job(job->feeder);
	if (!job->fields.input_stays_open || job->feeder) {
		reply_failure(exchange, ERR_CONFLICT, "the job's input is %s",
			      job->feeder ? "being written by another request"
					  : "closed; stdin_open keeps it open");
	} else {
		job->feeder = exchange;
		exchange->state = job;
		exchange->handler = &handler;
		exchange_set_patient(exchange, true);
		exchange_accept(exchange);
	}
}
