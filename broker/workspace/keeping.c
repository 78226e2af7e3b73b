#include "broker/workspace/keeping.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/front/requests.h"
#include "broker/policy/storage.h"
#include "broker/sandbox/departed.h"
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

	const struct profile *profile = policy_profile(broker.policy, request->profile);
	struct error cannot_fail;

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

int keeping_decide(const struct caller *caller, const struct sandbox_request *request,
		   struct sandbox_config *config, struct error *err)
{
	const struct tenant *tenant = caller->account->tenant;
	const struct workspace *workspace = workspace_find(caller, request->name);
	struct sandbox_request whole = *request;

	if (workspace && check_resumable(workspace, tenant, request, err) < 0)
		return -1;
	if (workspace)
		recall(&whole, &workspace->record);
	if (decide_sandbox(broker.policy, tenant, &whole, config, err) < 0)
		return -1;

	const struct profile *profile = config->profile;

	if (!workspace && (profile->teardown != TEARDOWN_STOP || !*whole.name || whole.one_shot))
		return 0;
	if (!*broker.workspaces_dir)
		return error_set(err, ERR_DENIED,
				 "teardown: profile %s keeps a named sandbox's workspace, which "
				 "needs a state_dir, and only `cordon serve --policy` has one",
				 profile->name);
	if (storage_obstacle_to_keeping(profile))
		return error_set(err, ERR_CONFLICT,
				 "\"%s\" has a kept workspace, which profile %s cannot use: %s",
				 whole.name, profile->name, storage_obstacle_to_keeping(profile));
	config->keeps_workspace = true;
	config->is_image_asked = *whole.image;
	config->limits.on_disk |= ON_DISK_WORKSPACE;
	if (workspace && profile->is_pinned && streq(whole.name, DEFAULT_SANDBOX) && !whole.ttl_ms)
		config->lifetime_ms = config->idle_ms = UNLIMITED;
	return 0;
}

struct sandbox *keeping_resume(const struct caller *caller, const struct workspace *workspace,
			       struct error *err)
{
	const struct sandbox_request request = {
		.profile = "", .image = "", .language = "", .name = workspace->record.name
	};

	return sandbox_create(caller, &request, NO_CLIENT, err);
}

/* Nothing in a cluster can give its files to another without changing their modes. */
static int restore_owner(struct plan *plan, const struct record *record, struct error *err)
{
	if (plan->config.backend != BACKEND_KUBERNETES || !record->uid)
		return 0;
	if (plan->config.profile->user.is_set &&
	    (plan->uid != record->uid || plan->gid != record->gid))
		return error_set(err, ERR_CONFLICT,
				 "user: the files of \"%s\" belong to %" PRIu64 ":%" PRIu64
				 ", so its profile needs that `user`, or none",
				 record->name, record->uid, record->gid);
	plan->uid = record->uid;
	plan->gid = record->gid;
	return 0;
}

int keeping_begin(struct sandbox *sandbox, const struct caller *caller, struct error *err)
{
	struct plan *plan = &sandbox->plan;

	if (!plan->config.keeps_workspace)
		return 0;

	struct workspace *workspace = workspace_find(caller, sandbox->name);

	if (workspace) {
		const struct departure *last = departed_find(caller->account, workspace->id);

		if (restore_owner(plan, &workspace->record, err) < 0)
			return -1;
		/* The last start's container or cgroup may still be there, under its own name. */
		memcpy(plan->instance, plan->id, sizeof(plan->instance));
		memcpy(plan->id, workspace->id, sizeof(plan->id));
		sandbox->notice = strdup(last ? last->cause
					      : "the server was restarted, or it stopped long ago");
	} else if (!(workspace = workspace_add(caller->account, plan->id, sandbox->name, err))) {
		return -1;
	}
	workspace->sandbox = sandbox;
	sandbox->workspace = workspace;
	return 0;
}

/* False if its workspace's record says this already. */
static bool revise(const struct sandbox *sandbox, struct record *record)
{
	const struct sandbox_config *config = &sandbox->plan.config;
	const char *image = config->is_image_asked ? config->image : "";

	*record = sandbox->workspace->record;
	if (config->backend == BACKEND_KUBERNETES) {
		record->uid = sandbox->plan.uid;
		record->gid = sandbox->plan.gid;
	}
	if (streq(record->profile, config->profile->name) && streq(record->image, image) &&
	    record->uid == sandbox->workspace->record.uid &&
	    memcmp(&record->asked, &config->asked, sizeof(record->asked)) == 0)
		return false;
	snprintf(record->profile, sizeof(record->profile), "%s", config->profile->name);
	snprintf(record->image, sizeof(record->image), "%s", image);
	record->asked = config->asked;
	return true;
}

int keeping_before_launch(const struct sandbox *sandbox, struct error *err)
{
	struct workspace *workspace = sandbox->workspace;
	struct record record;

	if (!workspace || !revise(sandbox, &record))
		return 0;
	if (workspace_draft(workspace, &record, err) < 0)
		return -1;
	return workspace->was_used ? 0 : workspace_commit(workspace, &record, err);
}

/* Only now, so that a request that cannot be met does not spoil the next start. */
void keeping_on_ready(const struct sandbox *sandbox)
{
	struct record record;
	struct error err;

	if (!sandbox->workspace)
		return;
	sandbox->workspace->was_used = true;
	if (revise(sandbox, &record) && workspace_commit(sandbox->workspace, &record, &err) < 0)
		log_line("warning: %s", err.message);
	workspace_note_use(sandbox->workspace);
}

void keeping_end(struct sandbox *sandbox)
{
	struct workspace *workspace = sandbox->workspace;
	struct error stays_stopped;

	if (!workspace ||
	    (!workspace->was_used && workspace_remove(workspace, &stays_stopped) == 0))
		return;
	workspace->sandbox = NULL;
	sandbox->workspace = NULL;
	workspace_note_use(workspace);
}
