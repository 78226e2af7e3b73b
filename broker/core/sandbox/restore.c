#include "broker/core/sandbox/restore.h"

#include <stdio.h>

#include "broker/core/base/monitor.h"
#include "broker/core/net/ports.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/saved.h"
#include "broker/core/workspace/workspace.h"

/* The launcher's id in each slot of the journal. */
static char launcher_ids[1 + JOURNAL_SLOTS][ID_LENGTH + 1];

void restore_begin(void)
{
	for (uint64_t slot = saved_slot_limit(); --slot;) {
		AUTO_ARENA struct arena arena = { 0 };
		struct msg msg;

		if (saved_read(slot, MSG_SAVED_SANDBOX, 0, &arena, &msg))
			snprintf(launcher_ids[slot], sizeof(*launcher_ids), "%s",
				 msg.saved_sandbox.launcher_id);
	}
}

static struct sandbox *rebuild(const struct msg *msg, const struct profile *profile,
			       struct error *err)
{
	const struct saved_sandbox *saved = &msg->saved_sandbox;
	struct sandbox_config config = { .profile = profile,
					 .backend = saved->backend,
					 .is_clients_runtime = saved->is_clients_runtime,
					 .keeps_workspace = saved->keeps_workspace,
					 .has_udp = saved->has_udp,
					 .is_removed_at_expiry = saved->is_removed_at_expiry,
					 .limits = saved->limits,
					 .asked = saved->asked,
					 .lifetime_ms = saved->lifetime_ms,
					 .max_lifetime_ms = saved->max_lifetime_ms,
					 .idle_ms = saved->idle_ms,
					 .ttl_ms = saved->ttl_ms,
					 .waived = saved->waived };
	struct account *account = account_open(saved->tenant_id, saved->account,
					       *msg->person.proof ? &msg->person : NULL, err);
	struct sandbox *sandbox;

	config.limits.millicpus = MAX(config.limits.millicpus, MILLICPUS_MIN);
	snprintf(config.image, sizeof(config.image), "%s", saved->image);
	snprintf(config.target, sizeof(config.target), "%s", saved->target);
	if (!account || !(sandbox = lifecycle_begin(account, &config, err)))
		return NULL;
	snprintf(sandbox->id, sizeof(sandbox->id), "%s", msg->sandbox);
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", saved->name);
	snprintf(sandbox->launcher_id, sizeof(sandbox->launcher_id), "%s", saved->launcher_id);
	snprintf(sandbox->snapshot_id, sizeof(sandbox->snapshot_id), "%s", saved->snapshot);
	sandbox->has_writable_root = saved->has_writable_root;
	sandbox->maker.identity = identity_from_bytes(msg->identity);
	sandbox->notice = *saved->notice ? strdup(saved->notice) : NULL;
	sandbox->unenforced = saved->unenforced;
	sandbox->created_ms = saved->created_ms;
	sandbox->created_unix_ms = saved->created_unix_ms;
	sandbox->starter_count = saved->starter_count;
	sandbox->is_one_shot = saved->is_one_shot;
	sandbox->is_resumed = saved->is_resumed;
	if ((sandbox->starters = calloc(saved->starter_count + 1, sizeof(*sandbox->starters))))
		return sandbox;
	error_no_memory(err);
	return NULL;
}

static int restore_work(struct sandbox *sandbox, struct arena *arena, struct error *err)
{
	uint64_t slot = sandbox->journal_slot;
	struct msg msg;

	for (size_t i = 0; i < sandbox->starter_count; i++)
		if (saved_read(slot, MSG_SAVED_STARTER, i, arena, &msg))
			sandbox->starters[i] = identity_from_bytes(msg.identity);
	for (size_t i = 0; i < RUNNER_CALLS_MAX; i++) {
		if (!saved_read(slot, MSG_SAVED_CALL, i, arena, &msg))
			continue;
		sandbox->call_count = MAX(sandbox->call_count, msg.saved_call.number);
		if (msg.saved_call.is_open && relay_restore(sandbox, i, &msg.saved_call, err) < 0)
			return -1;
	}
	return 0;
}

int restore_launcher(const struct msg *launcher, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	const struct profile *profile = policy_profile(core.policy, launcher->launcher.profile);
	struct sandbox *sandbox;
	uint64_t slot = saved_slot_limit();
	struct msg msg, more = { 0 };

	while (--slot && !streq(launcher_ids[slot], launcher->sandbox))
		;
	if (!slot || !profile || !saved_read(slot, MSG_SAVED_SANDBOX, 0, &arena, &msg) ||
	    (msg.saved_sandbox.has_attributes &&
	     !saved_read(slot, MSG_SAVED_ATTRIBUTES, 0, &arena, &more))) {
		monitor_tell((struct msg){ .type = MSG_STOP, .sandbox = launcher->sandbox });
		close(monitor_take_fd());
		close(monitor_take_fd());
		return 0;
	}
	if (!(sandbox = rebuild(&msg, profile, err)) ||
	    sandbox_set_attributes(sandbox, &more.attributes, err) < 0 ||
	    lifecycle_resume(sandbox, &launcher->launcher, err) < 0)
		return -1;
	saved_resume(slot, sandbox);
	return restore_work(sandbox, &arena, err);
}

void restore_port(const struct msg *published)
{
	struct sandbox *sandbox = TAILQ_LAST(&sandboxes, sandboxes);
	int fd = monitor_take_fd();

	if (sandbox && streq(sandbox->launcher_id, published->sandbox))
		ports_restore(sandbox, published, fd);
	else
		close(fd);
}

void restore_finish(void)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		ports_audit_restored(sandbox);
		snapshot_hold(&sandbox->snapshot, snapshot_with_id(sandbox->snapshot_id));
		if (*sandbox->snapshot_id && !sandbox->snapshot)
			sandbox_end(sandbox,
				    CAUSE(ERR_UNAVAILABLE,
					  "its snapshot is missing from the server's disk"));
		if (!sandbox->config.keeps_workspace || sandbox->state == SANDBOX_ENDING)
			continue;
		if ((sandbox->workspace = workspace_with_id(sandbox->id)))
			sandbox->workspace->sandbox = sandbox;
		else
			sandbox_end(sandbox, CAUSE(ERR_CONFLICT, "the sandbox was removed"));
	}
}
