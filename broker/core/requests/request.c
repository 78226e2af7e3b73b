#include "broker/core/requests/request.h"

#include <stdio.h>

#include "common/wire/codec.h"

struct request requests[BROKER_CALLS_MAX];
size_t request_count;
struct link *supervisor;

static void request_close(struct request *request)
{
	if (request->state == REQUEST_WAITING)
		account_count(request->caller.account, COUNTER_JOBS, -1);
	request->state = REQUEST_FREE;
	account_hold(&request->caller.account, NULL);
	waiters_add(NULL, &request->waiter);
	store_cancel(&request->wait);
	arena_done(&request->texts);
}

int request_answer(struct request *request, struct msg msg)
{

	msg.id = (uint64_t)(request - requests);
	if (request->state == REQUEST_CREATING && msg.type == MSG_SANDBOX)
		snprintf(request->made, sizeof(request->made), "%s", msg.info.id);

	link_send(supervisor, &msg);
	if (msg_ends_call(msg.type))
		request_close(request);
	return 0;
}

static void answer_waiter(struct waiter *waiter, struct msg msg)
{
	request_answer((struct request *)waiter, msg);
}

struct request *request_begin(uint64_t id, const struct caller *caller)
{
	struct request *request = &requests[id];

	request_count = MAX(request_count, id + 1);
	request->waiter.answer = answer_waiter;
	request->state = REQUEST_FREE;
	request->caller.credential = caller->credential;
	account_hold(&request->caller.account, caller->account);
	*request->made = '\0';
	return request;
}

int request_done(struct request *request)
{
	return request_answer(request, (struct msg){ .type = MSG_DONE });
}

void request_fail(struct request *request, const struct error *err)
{
	request_answer(request, msg_of_error(0, err));
}

int request_keep_open(struct request *request, enum request_state state, struct waiters *list)
{
	request->state = state;
	waiters_add(list, &request->waiter);
	/* It holds a connection as a job does, and nothing else bounds how many do. */
	if (state == REQUEST_WAITING)
		account_count(request->caller.account, COUNTER_JOBS, 1);
	return 0;
}

int request_defer(struct request *request, const struct msg *msg, request_handler *next_step,
		  struct error *err)
{
	if (!(request->copy = arena_alloc(&request->texts, 1, sizeof(*msg))))
		return error_no_memory(err);
	request->next_step = next_step;
	request->state = REQUEST_PENDING;
	return msg_copy(msg, &request->texts, request->copy, err);
}

void request_go_on(void *owner, struct store_outcome outcome)
{
	struct request *request = owner;
	struct arena texts = request->texts;
	struct error err;

	request->texts = (struct arena){ 0 };
	if (outcome.failure)
		request_fail(request, outcome.failure);
	else if (request->next_step(request, request->copy, &err) < 0)
		request_fail(request, &err);
	arena_done(&texts);
}

int request_after_store(struct request *request, const struct msg *msg, request_handler *next_step,
			struct error *err)
{
	if (request_defer(request, msg, next_step, err) < 0)
		return -1;
	store_await(&request->wait, request_go_on, request);
	return 0;
}
