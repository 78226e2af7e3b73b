#include "broker/core/sandbox/saved.h"

#include "common/base/log.h"
#include "common/wire/journal.h"
#include "common/wire/service.h"

/* Each size divides a page. A slot takes memory only where it is written. */
#define SANDBOX_SIZE (JOURNAL_PAGE / 2)
#define ITEM_SIZE 128
#define SLOT_SIZE (256 * KIB)
/* After the items. They span pages, but never change, and are whole before the sandbox is there. */
#define ATTRIBUTES_AT (144 * KIB)

static bool is_used[1 + JOURNAL_SLOTS];

static uint64_t offset_of(uint64_t slot, enum msg_type type, size_t index)
{
	uint64_t start = (slot - 1) * SLOT_SIZE;

	if (type == MSG_SAVED_SANDBOX)
		return start;
	if (type == MSG_SAVED_ATTRIBUTES)
		return start + ATTRIBUTES_AT;
	return start + SANDBOX_SIZE +
	       (index + (type == MSG_SAVED_STARTER ? RUNNER_CALLS_MAX : 0)) * ITEM_SIZE;
}

static void save(struct sandbox *sandbox, size_t index, const struct msg *msg)
{
	uint64_t offset = offset_of(sandbox->journal_slot, msg->type, index);
	struct error err;

	if (!sandbox->journal_slot || journal_write(FD_JOURNAL, &offset, msg, &err) == 0)
		return;
	log_line("sandbox %s would not outlast a restart: %s", sandbox->id, err.message);
	saved_end(sandbox);
}

void saved_update(struct sandbox *sandbox)
{
	const struct sandbox_config *config = &sandbox->config;
	const struct saved_sandbox saved = {
		.launcher_id = sandbox->launcher_id,
		.name = sandbox->name,
		.account = sandbox->account->name,
		.tenant_id = sandbox->account->tenant ? sandbox->account->tenant_id : 0,
		.image = config->image,
		.target = config->target,
		.notice = sandbox->notice,
		.snapshot = sandbox->snapshot ? sandbox->snapshot_id : "",
		.has_writable_root = sandbox->has_writable_root,
		.backend = config->backend,
		.limits = config->limits,
		.asked = config->asked,
		.lifetime_ms = config->lifetime_ms,
		.is_removed_at_expiry = config->is_removed_at_expiry,
		.max_lifetime_ms = config->max_lifetime_ms,
		.idle_ms = config->idle_ms,
		.ttl_ms = config->ttl_ms,
		.waived = config->waived,
		.unenforced = sandbox->unenforced,
		.created_ms = sandbox->created_ms,
		.created_unix_ms = sandbox->created_unix_ms,
		.starter_count = sandbox->starter_count,
		.is_one_shot = sandbox->is_one_shot,
		.is_clients_runtime = config->is_clients_runtime,
		.keeps_workspace = config->keeps_workspace,
		.is_resumed = sandbox->is_resumed,
		.has_udp = config->has_udp,
		.has_attributes = !attributes_are_empty(&sandbox->attributes),
	};

	save(sandbox, 0,
	     &(struct msg){ MSG_SAVED_SANDBOX, .sandbox = sandbox->id,
			    .identity = identity_to_bytes(&sandbox->maker.identity),
			    .person = sandbox->account->person, .saved_sandbox = saved });
}

void saved_update_starter(struct sandbox *sandbox, size_t number)
{
	save(sandbox, number,
	     &(struct msg){ MSG_SAVED_STARTER,
			    .identity = identity_to_bytes(&sandbox->starters[number]) });
}

void saved_update_call(const struct call *call)
{
	const struct saved_call saved = { call->id,         call->number,   call->starter,
					  call->started_ms, call->due_ms,   call->max_input,
					  call->max_output, call->is_job,   call->is_background,
					  call->has_ended,  .is_open = true };

	save(call->sandbox, call->slot, &(struct msg){ MSG_SAVED_CALL, .saved_call = saved });
}

/* Its number stays, so that the next core counts on from the highest. */
void saved_forget_call(const struct call *call)
{
	save(call->sandbox, call->slot,
	     &(struct msg){ MSG_SAVED_CALL, .saved_call.number = call->number });
}

void saved_resume(uint64_t slot, struct sandbox *sandbox)
{
	if ((is_used[slot] = sandbox))
		sandbox->journal_slot = slot;
	else
		journal_erase(FD_JOURNAL, offset_of(slot, MSG_SAVED_SANDBOX, 0), SLOT_SIZE);
}

void saved_begin(struct sandbox *sandbox)
{
	const bool *free_slot = memchr(is_used + 1, false, JOURNAL_SLOTS);

	if (sandbox->journal_slot || !free_slot || sandbox->is_provisional)
		return;
	saved_resume((uint64_t)(free_slot - is_used), sandbox);
	if (!attributes_are_empty(&sandbox->attributes))
		save(sandbox, 0,
		     &(struct msg){ MSG_SAVED_ATTRIBUTES, .attributes = sandbox->attributes });
	for (size_t i = 0; i < sandbox->starter_count; i++)
		saved_update_starter(sandbox, i);
	for (size_t i = 0; i < RUNNER_CALLS_MAX; i++)
		if (sandbox->calls[i])
			saved_update_call(sandbox->calls[i]);
	saved_update(sandbox);
}

void saved_end(struct sandbox *sandbox)
{
	if (sandbox->journal_slot)
		saved_resume(sandbox->journal_slot, NULL);
	sandbox->journal_slot = 0;
}

uint64_t saved_slot_limit(void)
{
	uint64_t size = (uint64_t)MAX(lseek(FD_JOURNAL, 0, SEEK_END), 0);

	return 1 + MIN((size + SLOT_SIZE - 1) / SLOT_SIZE, JOURNAL_SLOTS);
}

void saved_empty_unused(void)
{
	for (uint64_t slot = saved_slot_limit(); --slot;)
		if (!is_used[slot])
			saved_resume(slot, NULL);
}

bool saved_read(uint64_t slot, enum msg_type type, size_t index, struct arena *arena,
		struct msg *msg)
{
	uint64_t offset = offset_of(slot, type, index);
	struct error err;
	int result = journal_expect(FD_JOURNAL, &offset, type, arena, msg, &err);

	/* Another core may have the memory that this one lacks. */
	if (result < 0 && err.code == ERR_UNAVAILABLE)
		service_exit(-1, &err);
	return result == 0;
}
