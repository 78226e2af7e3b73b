/* The requests about snapshots, and forks. */
#include <inttypes.h>

#include "broker/core/accounts/quota.h"
#include "broker/core/requests/handlers.h"
#include "broker/core/sandbox/capture.h"
#include "broker/core/sandbox/create.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/saved.h"
#include "common/wire/codec.h"

int handle_take_snapshot(struct request *request, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(&request->caller, msg->sandbox, err);

	if (!sandbox || quota_check_job(request->caller.account, err) < 0)
		return -1;
	request_keep_open(request, REQUEST_WAITING, NULL);
	return capture_begin(sandbox, &request->caller, msg->create.name, &request->waiter, err);
}

int handle_list_snapshots(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	const struct snapshot *snapshot;

	if (msg->wants_all && require_admin(caller, err) < 0)
		return -1;
	if (*msg->sandbox) {
		if (!(snapshot = snapshot_find(caller->account, msg->sandbox, err)))
			return -1;
		request_answer(request, (struct msg){ MSG_SNAPSHOT, .snapshot = snapshot->info });
		return request_done(request);
	}
	TAILQ_FOREACH(snapshot, &snapshots, entry)
		if (msg->wants_all ? !snapshot->info.is_deleted
				   : snapshot_is_visible(snapshot, caller->account))
			request_answer(request,
				       (struct msg){ MSG_SNAPSHOT, .snapshot = snapshot->info });
	return request_done(request);
}

static int confirm(struct request *request, const struct msg *msg UNUSED, struct error *err UNUSED)
{
	return request_done(request);
}

/* An admin may delete anyone's by its id, but not start from it. */
int handle_delete_snapshot(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	struct snapshot *found = caller_is_admin(caller) ? snapshot_with_id(msg->sandbox) : NULL;
	struct snapshot *held = NULL;

	if ((!found || found->info.is_deleted) &&
	    !(found = snapshot_find(caller->account, msg->sandbox, err)))
		return -1;
	if (snapshot_delete(found, &request->wait, err) < 0)
		return -1;
	snapshot_hold(&held, found);
	audit_snapshot_deleted(caller, &found->info);
	snapshot_hold(&held, NULL);
	return request_after_store(request, msg, confirm, err);
}

/* A fork waits for an unlisted snapshot, and then for each sandbox that it starts from that. */
struct fork {
	struct waiters asker;
	struct caller caller;
	struct msg request; /* a CREATE */
	struct arena texts;
	struct error failure;
	bool has_failed;
	size_t waiting; /* how many of its members are */
	size_t count;

	struct member {
		struct waiter waiter; /* first, so that the one can stand for the other */
		struct fork *fork;
		char launcher_id[ID_LENGTH + 1]; /* empty until it is made */
	} members[];                             /* the first is for the snapshot */
};

static struct sandbox *sandbox_of(const struct fork *fork, size_t number)
{
	return sandbox_of_launcher(fork->members[number].launcher_id);
}

static void give_up(struct fork *fork, const struct error *cause)
{
	struct sandbox *sandbox;

	if (fork->has_failed)
		return;
	fork->has_failed = true;
	fork->failure = *cause;
	for (size_t i = 1; i <= fork->count; i++)
		if ((sandbox = sandbox_of(fork, i)))
			sandbox_end(sandbox,
				    CAUSE(ERR_CONFLICT, "not all of the forks could be made"));
}

/* Only now do they go into the journal, so that a crash leaves none of them either. */
static void conclude(struct fork *fork)
{
	for (size_t i = 1; i <= fork->count; i++)
		if (!sandbox_of(fork, i) || LIST_EMPTY(&fork->asker))
			give_up(fork,
				CAUSE(ERR_CONFLICT, "a fork ended before the last was ready"));
	for (size_t i = 1; !fork->has_failed && i <= fork->count; i++) {
		sandbox_of(fork, i)->is_provisional = false;
		saved_begin(sandbox_of(fork, i));
		waiters_answer(&fork->asker, sandbox_describe(sandbox_of(fork, i)));
	}
	waiters_answer(&fork->asker, fork->has_failed ? msg_of_error(0, &fork->failure)
						      : (struct msg){ .type = MSG_DONE });
	account_hold(&fork->caller.account, NULL);
	arena_done(&fork->texts);
	free(fork);
}

static void start_members(struct fork *fork, struct snapshot *snapshot)
{
	struct error err;

	if (LIST_EMPTY(&fork->asker) || core.is_draining || !fork->caller.account->tenant)
		give_up(fork,
			CAUSE(ERR_UNAVAILABLE, "the server is stopping, or the caller has gone"));
	for (size_t i = 1; i <= fork->count && !fork->has_failed; i++) {
		struct sandbox_request request = fork->request.create;

		request.name = *request.name ? FORMAT("%s-%zu", request.name, i) : "";

		struct sandbox *sandbox =
			sandbox_create_from(&fork->caller, &request, snapshot, &err);

		if (!sandbox) {
			give_up(fork, &err);
			return;
		}
		sandbox->is_provisional = true;
		memcpy(fork->members[i].launcher_id, sandbox->launcher_id, ID_LENGTH + 1);
		waiters_add(&sandbox->creator, &fork->members[i].waiter);
		fork->waiting++;
	}
}

static void on_answer(struct waiter *waiter, struct msg msg)
{
	struct fork *fork = ((struct member *)waiter)->fork;

	if (msg.type == MSG_SNAPSHOT)
		start_members(fork, snapshot_with_id(msg.snapshot.id));
	/* The others' endings come back here, while this one is still counted. */
	if (msg.type == MSG_ERROR)
		give_up(fork, (struct error[]){ error_of_msg(&msg) });
	if (msg_ends_call(msg.type) && --fork->waiting == 0)
		conclude(fork);
}

static int check_count(const struct account *account, uint64_t count, struct error *err)
{
	uint64_t held = account->counters[COUNTER_SANDBOXES],
		 most = quota_limit(account, COUNTER_SANDBOXES);

	if (held + count <= most)
		return 0;
	return error_set(err, ERR_OVER_QUOTA,
			 "max_sandboxes: you have %" PRIu64 " of your %" PRIu64
			 ", which leaves no room for %" PRIu64 " more",
			 held, most, count);
}

int handle_fork(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	struct sandbox *source = sandbox_find(caller, msg->sandbox, err);
	size_t count = msg->create.count ?: 1;
	struct fork *fork;

	if (!source || quota_check_job(caller->account, err) < 0 ||
	    check_count(caller->account, count, err) < 0)
		return -1;
	if (!(fork = calloc(1, sizeof(*fork) + (1 + count) * sizeof(*fork->members))))
		return error_no_memory(err);

	struct msg asked = {
		MSG_CREATE, .create = { .name = msg->create.name,
					.is_removed_at_expiry = source->config.is_removed_at_expiry,
					.limits = source->config.asked,
					.ttl_ms = msg->create.ttl_ms ?: source->config.ttl_ms,
					.attributes = msg->create.attributes }
	};

	attributes_inherit(&asked.create.attributes, &source->attributes);
	for (size_t i = 0; i <= count; i++)
		fork->members[i] = (struct member){ { .answer = on_answer }, fork };
	if (msg_copy(&asked, &fork->texts, &fork->request, err) < 0 ||
	    capture_begin(source, caller, NULL, &fork->members->waiter, err) < 0) {
		arena_done(&fork->texts);
		free(fork);
		return -1;
	}
	fork->request.create.attributes.inherits_egress = asked.create.attributes.inherits_egress;
	fork->caller.credential = caller->credential;
	account_hold(&fork->caller.account, caller->account);
	fork->count = count;
	fork->waiting = 1;
	return request_keep_open(request, REQUEST_WAITING, &fork->asker);
}
