#include "broker/core/sandbox/keeping.h"

#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/sweep.h"
#include "broker/core/sandbox/tombstone.h"
#include "common/base/log.h"
#include "common/wire/scratch.h"

/* What was asked for once only tightened the profile, which may by now be tighter still. */
static void recall_limit(uint64_t *asked, uint64_t earlier, uint64_t most)
{
	if (!*asked && earlier <= most)
		*asked = earlier;
}

static void recall(struct sandbox_request *request, const struct record *record)
{
	request->profile = *request->profile ? request->profile : record->profile;

	const struct profile *profile = policy_profile(core.policy, request->profile);
	struct error cannot_fail;

	attributes_inherit(&request->attributes, &record->attributes);
	if (!profile)
		return;

	struct limits most = profile->limits;

	scratch_fit(&most, &cannot_fail);
	if (!*request->image && profile->images.count)
		request->image = record->image;
	recall_limit(&request->limits.memory, record->asked.memory, most.memory);
	recall_limit(&request->limits.millicpus, record->asked.millicpus, most.millicpus);
	recall_limit(&request->limits.pids, record->asked.pids, most.pids);
	recall_limit(&request->limits.disk, record->asked.disk, most.disk);
}

static int check_resumable(const struct workspace *workspace, const struct tenant *tenant,
			   const struct sandbox_request *request, struct error *err)
{
	const struct record *record = &workspace->record;

	if (workspace->sandbox || request->one_shot || !streq(request->name, record->name))
		return error_set(err, ERR_CONFLICT, "name: there is already a sandbox \"%s\"",
				 request->name);
	if (workspace_check_version(workspace, err) < 0)
		return -1;

	bool has_its_profile = strings_contain(tenant->profiles, record->profile);

	/* Files that were made under one profile's rules do not come under another's by a stop. */
	if (has_its_profile && *request->profile && !streq(request->profile, record->profile))
		return error_set(err, ERR_CONFLICT,
				 "name: \"%s\" is a stopped sandbox of profile %s; remove it first",
				 record->name, record->profile);
	if (!has_its_profile && !*request->profile)
		return error_set(
			err, ERR_DENIED,
			"profile: \"%s\" is stopped, and its profile %s is no longer yours; "
			"create it with another, which keeps its files",
			record->name, record->profile);
	return 0;
}

int keeping_decide(const struct caller *caller, struct sandbox_request *request,
		   struct sandbox_config *config, struct error *err)
{
	const struct tenant *tenant = caller->account->tenant;
	const struct workspace *workspace = workspace_find(caller, request->name);

	if (workspace && check_resumable(workspace, tenant, request, err) < 0)
		return -1;
	if (workspace)
		recall(request, &workspace->record);
	if (decide_sandbox(core.policy, tenant, request, config, err) < 0 ||
	    decide_attributes(config->profile, &request->attributes, err) < 0)
		return -1;

	const struct profile *profile = config->profile;

	if (!workspace &&
	    (profile->teardown != TEARDOWN_STOP || !*request->name || request->one_shot))
		return 0;
	if (!*core.server.workspaces_dir)
		return error_set(err, ERR_DENIED,
				 "teardown: profile %s keeps a named sandbox's workspace, which "
				 "needs a state_dir, and only `cordon serve --policy` has one",
				 profile->name);
	if (decide_keeping(config, request->name, err) < 0)
		return -1;
	config->is_image_asked = *request->image;
	if (workspace && profile->is_pinned && streq(request->name, DEFAULT_SANDBOX) &&
	    !request->ttl_ms)
		config->lifetime_ms = config->idle_ms = UNLIMITED;
	return 0;
}

int keeping_begin(struct sandbox *sandbox, const struct caller *caller, struct error *err)
{
	if (!sandbox->config.keeps_workspace)
		return 0;

	struct workspace *workspace = workspace_find(caller, sandbox->name);

	if (workspace) {
		const struct tombstone *last = tombstone_find(caller->account, workspace->id);

		/* The last start's container or cgroup may remain, so the launcher's id is new. */
		sandbox->is_resumed = true;
		memcpy(sandbox->id, workspace->id, sizeof(sandbox->id));
		sandbox->notice = strdup(last ? last->cause
					      : "the server was restarted, or it stopped long ago");
	} else if (!(workspace = workspace_add(caller->account, sandbox->id, sandbox->name, err))) {
		return -1;
	}
	workspace->sandbox = sandbox;
	sandbox->workspace = workspace;
	return 0;
}

static bool are_same(struct strings a, struct strings b)
{
	for (size_t i = 0; a.count == b.count && i < a.count; i++)
		if (!streq(a.items[i], b.items[i]))
			return false;
	return a.count == b.count;
}

static bool have_same_attributes(const struct attributes *a, const struct attributes *b)
{
	return are_same(a->env, b->env) && are_same(a->labels, b->labels) &&
	       are_same(a->egress, b->egress) && a->has_egress == b->has_egress;
}

/* The record for when it is ready. False if its workspace's says this already. */
static bool revise(const struct sandbox *sandbox, struct record *record)
{
	const char *snapshot =
		sandbox->snapshot && sandbox->snapshot->info.is_layer ? sandbox->snapshot_id : "";
	const struct sandbox_config *config = &sandbox->config;
	const char *image = config->is_image_asked ? config->image : "";

	*record = sandbox->workspace->record;
	if (config->backend == BACKEND_KUBERNETES) {
		record->uid = sandbox->uid;
		record->gid = sandbox->gid;
	}
	if (streq(record->profile, config->profile->name) && streq(record->image, image) &&
	    record->uid == sandbox->workspace->record.uid && streq(record->snapshot, snapshot) &&
	    have_same_attributes(&record->attributes, &sandbox->attributes) &&
	    memcmp(&record->asked, &config->asked, sizeof(record->asked)) == 0)
		return false;
	record->profile = config->profile->name;
	record->image = image;
	record->asked = config->asked;
	record->snapshot = snapshot;
	record->attributes = sandbox->attributes;
	return true;
}

int keeping_before_launch(struct sandbox *sandbox, struct error *err)
{
	struct workspace *workspace = sandbox->workspace;
	struct record record;

	if (!workspace || !revise(sandbox, &record))
		return 0;
	if (!workspace->was_used) {
		/* Until an archive is all there, a start after a crash restores it again. */
		record.snapshot = sandbox->snapshot_id;
		workspace_draft(workspace, &record, &sandbox->wait);
		if (workspace_commit(workspace, &record, &sandbox->wait, err) < 0)
			return -1;
	}
	if (revise(sandbox, &record))
		workspace_draft(workspace, &record, &sandbox->wait);
	return 0;
}

/* Only now, so that a request that cannot be met does not spoil the next start. */
void keeping_on_ready(const struct sandbox *sandbox)
{
	struct record record;
	struct error err;

	if (!sandbox->workspace)
		return;
	sandbox->workspace->was_used = true;
	if (revise(sandbox, &record) &&
	    workspace_commit(sandbox->workspace, &record, NULL, &err) < 0)
		log_line("warning: %s", err.message);
	workspace_note_use(sandbox->workspace);
}

static void on_unused_marked(void *owner UNUSED, struct store_outcome outcome UNUSED)
{
	sweep_now();
}

static void sweep_when_marked(void)
{
	static struct store_wait marking;

	store_cancel(&marking);
	store_await(&marking, on_unused_marked, NULL);
}

void keeping_end(struct sandbox *sandbox)
{
	struct workspace *workspace = sandbox->workspace;
	struct error cannot_fail;

	if (!workspace)
		return;
	workspace->sandbox = NULL;
	sandbox->workspace = NULL;
	if (workspace->was_used) {
		workspace_note_use(workspace);
		return;
	}
	if (workspace->is_stored) {
		workspace_mark_removed(workspace, NULL, &cannot_fail);
		sweep_when_marked();
	}
	workspace_free(workspace);
}

void keeping_on_expiry(struct sandbox *sandbox)
{
	struct workspace *workspace = sandbox->workspace;
	struct error stays_stopped;

	if (!workspace || !sandbox->config.is_removed_at_expiry || !sandbox->was_ready ||
	    workspace->wait.then || workspace_mark_removed(workspace, NULL, &stays_stopped) < 0)
		return;
	audit_workspace_removed(NULL, workspace);
	sandbox->workspace = NULL;
	workspace_free(workspace);
	sweep_when_marked();
}

static void leave_tombstone(const struct workspace *workspace, struct account *owner,
			    const struct caller *caller)
{
	const char *cause = !caller ? "its workspace went unused for the retention time"
			    : caller->account == owner
				    ? "the sandbox was removed"
				    : "the sandbox was removed by an administrator";

	tombstone_add(owner, workspace->id, workspace->record.name, cause,
		      caller ? NULL : &workspace->record);
}

void keeping_note_removed(struct workspace *workspace, const struct caller *caller)
{
	struct sandbox *sandbox = workspace->sandbox;
	struct account *account;

	if (!sandbox || !caller)
		audit_workspace_removed(caller, workspace);
	if (!caller)
		log_line("workspace %s (\"%s\") of tenant %s is removed: its retention has run out",
			 workspace->id, workspace->record.name, workspace->record.tenant);
	LIST_FOREACH(account, &accounts, entry)
		if (!sandbox && workspace_belongs_to(workspace, account))
			leave_tombstone(workspace, account, caller);
	/* A launcher looks for the mark as it ends, which only a ready sandbox's has yet to do. */
	if (!sandbox || sandbox->state != SANDBOX_READY)
		sweep_now();
	if (sandbox)
		sandbox->workspace = NULL;
	workspace_free(workspace);
}
