#include "supervisor/client/call.h"

#include "common/base/log.h"
#include "common/wire/limits.h"

/*
 * A call's id is its slot's index. The slot outlasts an abandoned call, until the core
 * ends it.
 */
struct slot {
	struct call *call;
	struct window sent, received;
	struct activity_mark mark;
	bool is_open, is_background;
	char sandbox_id[ID_LENGTH + 1], job_id[ID_LENGTH + 1]; /* of a background job */
};

const struct error call_interrupted = { ERR_UNAVAILABLE, .retry_after_s = 1,
					.message = "the server is restarting or stopping; this "
						   "request may have been carried out in part" };

static struct slot slots[BROKER_CALLS_MAX];
static struct link *core;
static const struct core_listener *core_listener;

static void send_in(const struct slot *slot, struct msg msg)
{
	msg.id = (uint64_t)(slot - slots);
	link_send(core, &msg);
}

static void name_job(struct slot *slot, const char *sandbox_id, const char *job_id)
{
	snprintf(slot->sandbox_id, sizeof(slot->sandbox_id), "%s", sandbox_id);
	snprintf(slot->job_id, sizeof(slot->job_id), "%s", job_id);
}

static void note_sent(struct call *call)
{
	if (call->on_sent)
		call->on_sent(call->owner);
}

static uint64_t return_credit(struct slot *slot)
{
	uint64_t credit = window_collect(&slot->received);

	if (credit)
		send_in(slot, (struct msg){ .type = MSG_CREDIT, .credit = credit });
	return credit;
}

int call_open(struct call *call, struct msg request, call_listener *listener, void *owner,
	      struct error *err)
{
	if (!core) {
		*err = call_interrupted;
		return -1;
	}
	while (request.id < COUNT(slots) && slots[request.id].is_open)
		request.id++;
	if (request.id == COUNT(slots))
		return error_set(err, ERR_UNAVAILABLE,
				 "the server has too many requests in progress");
	if (link_try_send(core, &request, err) < 0)
		return -1;
	slots[request.id] = (struct slot){ .is_open = true,
					   .call = call,
					   .is_background = request.type == MSG_EXEC &&
							    request.job.is_background };
	if (request.type == MSG_ADOPT)
		name_job(&slots[request.id], request.sandbox, request.adoption.job_id);
	if (call)
		*call = (struct call){ .slot = &slots[request.id],
				       .listener = listener,
				       .owner = owner };
	return 0;
}

void call_mark(struct call *call, struct activity_mark mark)
{
	call->slot->mark = mark;
}

void call_move(struct call *from, struct call *to, call_listener *listener, void *owner)
{
	*to = *from;
	to->listener = listener;
	to->owner = owner;
	to->slot->call = to;
	*from = (struct call){ 0 };
}

size_t call_write(struct call *call, struct slice bytes)
{
	size_t sent = 0;

	while (call->slot) {
		struct slice piece = { bytes.bytes + sent,
				       MIN(bytes.size - sent, window_room(&call->slot->sent)) };

		if (!window_spend(&call->slot->sent, piece.size))
			break;
		send_in(call->slot,
			(struct msg){ .type = MSG_DATA, .data = { STREAM_STDIN, piece } });
		sent += piece.size;
		call->inputs++;
	}
	if (sent)
		note_sent(call);
	return sent;
}

void call_feed(struct call *call, struct slice bytes, bool then_end)
{
	size_t sent = bytes.size ? call_write(call, bytes) : 0;

	call->input = sent < bytes.size ? (struct slice){ bytes.bytes + sent, bytes.size - sent }
					: (struct slice){ 0 };
	call->ends_input = then_end;
	if (then_end && call->input.size == 0)
		call_send(call, (struct msg){ .type = MSG_END_INPUT });
	else
		note_sent(call);
}

void call_send(struct call *call, struct msg msg)
{
	if (!call->slot)
		return;
	send_in(call->slot, msg);
	call->inputs += msg.type == MSG_END_INPUT || msg.type == MSG_SIGNAL;
	call->is_cancelled |= msg.type == MSG_CANCEL;
	note_sent(call);
}

uint64_t call_return_credit(struct call *call)
{
	return call->slot ? return_credit(call->slot) : 0;
}

void call_abandon(struct call *call)
{
	if (!call->slot)
		return;
	call_send(call, (struct msg){ .type = MSG_CANCEL });
	return_credit(call->slot);
	call->slot->call = NULL;
	call->slot = NULL;
}

static int on_message(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	struct slot *slot = &slots[msg->id];
	struct call *call = slot->call;
	const struct slot before = *slot;

	if (msg->type == MSG_CONFIGURE)
		return core_listener->on_configure(&msg->configuration, err);
	if (!slot->is_open ||
	    (msg->type == MSG_DATA && !window_spend(&slot->received, msg->data.bytes.size)) ||
	    (msg->type == MSG_CREDIT && !window_refill(&slot->sent, msg->credit)))
		return error_set(err, ERR_INVALID, "the core sent %s out of turn",
				 msg_name(msg->type));

	if (msg->type == MSG_STARTED && slot->is_background)
		name_job(slot, msg->started.sandbox_id, msg->started.job_id);
	if (msg_ends_call(msg->type)) {
		activity_note_end(slot->mark, msg);
		*slot = (struct slot){ 0 };
		if (call)
			call->slot = NULL;
	} else if (!call) {
		return_credit(slot);
	} else if (msg->type == MSG_CREDIT && call->input.size) {
		call_feed(call, call->input, call->ends_input);
	}
	if (call)
		call->listener(call->owner, msg);
	if (msg->type == MSG_RESULT && *before.job_id)
		link_send(core, &(struct msg){ MSG_RELEASE, .sandbox = before.sandbox_id,
					       .adoption.job_id = before.job_id });
	return 0;
}

void calls_release_unadopted(void)
{
	link_send(core, &(struct msg){ .type = MSG_RELEASE });
}

static void on_failure(void *owner UNUSED, const struct error *err)
{
	if (err->errnum != EPIPE)
		log_line("%s", err->message);
	link_free(core);
	core = NULL;
	core_listener->on_gone();
}

int calls_init(const struct core_listener *listener, struct error *err)
{
	/* The windows and the tenants' budgets bound the queue. */
	static const struct link_handler handler = { on_message, on_failure, SIZE_MAX };

	core_listener = listener;
	core = link_new(FD_CHANNEL, &handler, NULL);
	return core ? 0 : error_sys(err, "open the channel to the core");
}
