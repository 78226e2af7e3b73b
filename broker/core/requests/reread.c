#include "broker/core/requests/reread.h"

#include "broker/core/base/monitor.h"

static struct waiters asking, loading, logging;
static size_t unanswered;

static void move_all(struct waiters *from, struct waiters *to)
{
	while (!LIST_EMPTY(from))
		waiters_add(to, LIST_FIRST(from));
}

static void on_begun(void *owner UNUSED, const struct msg *msg)
{
	if (--unanswered)
		return;
	if (msg->type == MSG_ERROR)
		waiters_answer(&asking, *msg);
	move_all(&asking, &loading);
}

int reread_ask(struct request *request, struct error *err)
{
	if (monitor_ask((struct msg){ .type = MSG_REREAD }, on_begun, NULL, err) < 0)
		return -1;
	unanswered++;
	/* Whoever revokes their own key is still told that it worked. */
	account_hold(&request->caller.account, &host_account);
	return request_keep_open(request, REQUEST_PENDING, &asking);
}

void reread_note_loaded(void)
{
	move_all(&loading, &logging);
}

void reread_answer(struct msg outcome)
{
	waiters_answer(&logging, outcome);
}
