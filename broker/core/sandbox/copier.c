#include "broker/core/sandbox/copier.h"

#include <stdio.h>

#include "broker/core/base/monitor.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/sweep.h"

struct copier {
	struct waiter client; /* first, so that the one can stand for the other */
	struct call *call;    /* the runner's, while `client` is listed */
	struct link *stream;  /* NULL until the monitor has answered */
	char id[ID_LENGTH + 1], launcher_id[ID_LENGTH + 1];
	struct credential asker;
	uint64_t op, size;
	copier_listener *listener; /* NULL once it is freed */
	void *owner;
	bool awaits_monitor;
};

static const struct error sandbox_ended = { ERR_CONFLICT, .message = "the sandbox has ended" };

void copier_free(struct copier *copier)
{
	if (!copier)
		return;
	copier->listener = NULL;
	if (copier->client.is_listed) {
		waiters_add(NULL, &copier->client);
		relay_abandon(copier->call, CANCEL_ERROR);
	}
	if (copier->awaits_monitor)
		return;
	monitor_tell((struct msg){ .type = MSG_STOP, .sandbox = copier->id });
	link_free(copier->stream);
	free(copier);
}

uint64_t copier_size(const struct copier *copier)
{
	return copier->size;
}

void copier_sync(struct copier *copier)
{
	link_send(copier->stream, &(struct msg){ .type = MSG_PING });
}

static void on_runner_message(struct waiter *client, struct msg msg)
{
	struct copier *copier = (struct copier *)client;
	const struct job_result *result = &msg.result;

	msg.id = 0;
	if (msg.type == MSG_DATA || msg.type == MSG_CREDIT)
		link_send(copier->stream, &msg);
	else if (msg.type == MSG_ERROR)
		copier->listener(copier->owner, (struct error[]){ error_of_msg(&msg) });
	else if (msg.type != MSG_RESULT)
		return;
	else if (result->status != JOB_EXITED || result->exit_code)
		copier->listener(copier->owner,
				 CAUSE(ERR_UNAVAILABLE, "the snapshot's copy was cut short: %s",
				       result->message));
	else if (copier->op == COPY_FROM_ARCHIVE)
		copier->listener(copier->owner, NULL);
	else
		link_send(copier->stream, &(struct msg){ .type = MSG_END_INPUT });
}

static int on_message(void *owner, const struct msg *msg, struct error *err)
{
	struct copier *copier = owner;

	if (msg->type == MSG_RESULT)
		copier->size = msg->result.written[0];
	if (msg->type == MSG_RESULT || msg->type == MSG_PONG)
		copier->listener(copier->owner, NULL);
	else if (msg->type == MSG_ERROR)
		copier->listener(copier->owner, (struct error[]){ error_of_msg(msg) });
	else if (copier->client.is_listed)
		return relay_from_client(
			copier->call,
			msg->type == MSG_DRAINING ? &(struct msg){ MSG_END_INPUT } : msg, err);
	return 0;
}

static void on_failure(void *owner, const struct error *err UNUSED)
{
	struct copier *copier = owner;

	sweep_soon();
	copier->listener(copier->owner, CAUSE(ERR_UNAVAILABLE, "the snapshot's copier died"));
}

static int open_call(struct copier *copier, struct error *err)
{
	static const uint64_t file_ops[COPY_OP_COUNT] = { [COPY_TO_LAYER] = FILE_PAUSE,
							  [COPY_TO_ARCHIVE] = FILE_SAVE,
							  [COPY_FROM_ARCHIVE] = FILE_RESTORE };
	struct sandbox *sandbox = sandbox_of_launcher(copier->launcher_id);

	if (!sandbox) {
		*err = sandbox_ended;
		return -1;
	}
	return relay_open(sandbox, &(struct caller){ copier->asker, sandbox->account },
			  &(struct msg){ MSG_FILE, .file = { file_ops[copier->op], "" } },
			  &copier->client, &copier->call, err);
}

static void on_monitor(void *owner, const struct msg *msg)
{
	static const struct link_handler handler = { on_message, on_failure, 2 * WINDOW_SIZE };
	struct copier *copier = owner;
	struct error err;

	copier->awaits_monitor = false;
	if (msg->type == MSG_LAUNCHER) {
		close(monitor_take_fd());
		copier->stream = link_new(monitor_take_fd(), &handler, copier);
		error_no_memory(&err);
	} else {
		err = error_of_msg(msg);
	}
	if (!copier->listener)
		copier_free(copier);
	else if (!copier->stream || open_call(copier, &err) < 0)
		copier->listener(copier->owner, &err);
}

struct copier *copier_new(const struct sandbox *sandbox, const struct credential *asker,
			  const struct copy *copy, copier_listener *listener, void *owner,
			  struct error *err)
{
	struct copier *copier = malloc(sizeof(*copier));

	if (!copier) {
		error_no_memory(err);
		return NULL;
	}
	*copier = (struct copier){ .client.answer = on_runner_message,
				   .asker = *asker,
				   .op = copy->op,
				   .listener = listener,
				   .owner = owner,
				   .awaits_monitor = true };
	memcpy(copier->launcher_id, sandbox->launcher_id, sizeof(copier->launcher_id));
	if (copy->op == COPY_FROM_ARCHIVE)
		random_id(copier->id);
	else
		snprintf(copier->id, sizeof(copier->id), "%s", copy->snapshot_id);
	if (monitor_ask((struct msg){ MSG_START_COPIER, .sandbox = sandbox->launcher_id,
				      .start = { copier->id, .copy = *copy } },
			on_monitor, copier, err) == 0)
		return copier;
	free(copier);
	return NULL;
}
