#include "broker/core/sandbox/create.h"

#include <stdio.h>

#include "broker/core/accounts/quota.h"
#include "broker/core/sandbox/keeping.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/queue.h"
#include "broker/core/sandbox/spare.h"
#include "broker/core/sandbox/tombstone.h"
#include "common/wire/state_dir.h"

static void explain_absence(const struct caller *caller, const char *wanted, struct error *err)
{
	const struct tombstone *last = *wanted ? tombstone_find(caller->account, wanted) : NULL;

	error_set(err, ERR_NOT_FOUND, "there is no sandbox \"%s\"", wanted);
	if (workspace_find(caller, wanted))
		error_set(err, ERR_CONFLICT,
			  "the sandbox \"%s\" has just stopped, and nothing was done; ask again",
			  wanted);
	else if (last && (!caller_has_token(caller) || streq(last->id, caller->credential.sandbox)))
		error_append(err, " any more: %s", last->cause);
	else if (caller_is_admin(caller) && !core.policy->is_keyless)
		error_append(err, " of yours; an admin can only see, stop and remove another "
				  "tenant's, by its id");
	else
		error_append(err, "; it may have expired");
}

struct sandbox *sandbox_find(const struct caller *caller, const char *wanted, struct error *err)
{
	struct sandbox *sandbox = sandbox_look_up(caller, wanted);

	if (sandbox)
		sandbox->used_ms = now_ms();
	else
		explain_absence(caller, wanted, err);
	return sandbox;
}

static struct sandbox *add_sandbox(const struct caller *caller,
				   const struct sandbox_request *request,
				   const struct sandbox_config *config, struct snapshot *snapshot,
				   struct error *err)
{
	struct sandbox *sandbox;

	if (sandbox_look_up(caller, request->name)) {
		error_set(err, ERR_CONFLICT, "name: there is already a sandbox \"%s\"",
			  request->name);
		return NULL;
	}
	if (quota_check_sandbox(caller->account, config, err) < 0 ||
	    decide_person(config->profile, account_person(caller->account), err) < 0)
		return NULL;

	/* Whoever is waiting for room comes first. */
	struct sandbox *spare = host_account.counters[COUNTER_QUEUED] || snapshot
					? NULL
					: spare_find(caller->account, config, request->one_shot);

	if (!(sandbox = spare ?: lifecycle_begin(caller->account, config, err)))
		return NULL;
	if (sandbox_set_attributes(sandbox, &request->attributes, err) < 0) {
		if (!spare)
			sandbox_free(sandbox);
		return NULL;
	}
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", request->name);
	snapshot_hold(&sandbox->snapshot, snapshot);
	snprintf(sandbox->snapshot_id, sizeof(sandbox->snapshot_id), "%s",
		 snapshot ? snapshot->info.id : "");
	sandbox->is_one_shot = request->one_shot;
	sandbox->maker = caller->credential;
	if (spare)
		return lifecycle_hand_over(spare, caller, config, err) < 0 ? NULL : spare;
	if (queue_check(sandbox, err) == 0 && keeping_begin(sandbox, caller, err) == 0 &&
	    queue_join(sandbox, err) == 0)
		return sandbox;
	keeping_end(sandbox);
	sandbox_free(sandbox);
	return NULL;
}

/* Its files were made for its image, so that goes to another profile too, if that takes any. */
static void recall(struct sandbox_request *request, const struct record *taken)
{
	bool is_own_profile = !*request->profile || streq(request->profile, taken->profile);
	const struct profile *other = policy_profile(core.policy, request->profile);

	if (is_own_profile)
		request->profile = taken->profile;
	if (!*request->image && (is_own_profile || (other && other->images.count)))
		request->image = taken->image;
}

struct sandbox *sandbox_create_from(const struct caller *caller,
				    const struct sandbox_request *request,
				    struct snapshot *snapshot, struct error *err)
{
	const struct workspace *kept = workspace_find(caller, request->name);
	struct strings layers = { (const char *[SNAPSHOT_LAYERS_MAX]){ 0 } };
	struct sandbox_request whole = *request;
	struct sandbox_config config;

	if (snapshot && kept) {
		error_set(err, ERR_CONFLICT, "name: there is already a sandbox \"%s\"",
			  request->name);
		return NULL;
	}
	if (kept && *kept->record.snapshot && !kept->snapshot) {
		error_set(err, ERR_UNAVAILABLE, "its snapshot %s is missing from the server's disk",
			  kept->record.snapshot);
		return NULL;
	}
	if (snapshot)
		recall(&whole, &snapshot->info.record);
	else if (kept)
		snapshot = kept->snapshot;
	if (snapshot_list_layers(snapshot, &layers, err) < 0 ||
	    keeping_decide(caller, &whole, &config, err) < 0 ||
	    snapshot_check_use(snapshot, &config, kept, err) < 0)
		return NULL;
	return add_sandbox(caller, &whole, &config, snapshot, err);
}

struct sandbox *sandbox_create(const struct caller *caller, const struct sandbox_request *request,
			       struct error *err)
{
	const char *template = request->template ?: "";
	struct sandbox_request named = *request;
	struct snapshot *snapshot = NULL;

	/* A template comes as the image too, which is its last meaning. */
	if (strings_contain(caller->account->tenant->profiles, template)) {
		named.profile = template;
		named.image = "";
	} else if (*template && (snapshot = snapshot_find(caller->account, template, err))) {
		named.image = "";
	}
	if (*(request->snapshot ?: "") &&
	    !(snapshot = snapshot_find(caller->account, request->snapshot, err)))
		return NULL;
	return sandbox_create_from(caller, &named, snapshot, err);
}

struct sandbox *sandbox_wake(const struct caller *caller, const struct workspace *workspace,
			     struct error *err)
{
	const struct sandbox_request request = {
		.profile = "", .image = "", .language = "", .name = workspace->record.name
	};

	return sandbox_create(caller, &request, err);
}

struct sandbox *sandbox_create_for_tools(const struct caller *caller, const struct target *target,
					 struct error *err)
{
	static const struct tombstone none;
	const struct workspace *stopped = workspace_find(caller, target->name);
	const struct tombstone *last = tombstone_find(caller->account, target->name) ?: &none;
	/* Its rules are gone with it, and none is no more than it had. */
	struct sandbox_request request = { .profile = last->profile,
					   .image = last->image,
					   .limits = last->limits,
					   .language = "",
					   .name = target->name,
					   .attributes.has_egress = last->had_egress };
	struct sandbox_config config;
	struct sandbox *sandbox;

	if (stopped)
		return sandbox_wake(caller, stopped, err);
	if (target->runtime.target)
		decide_runtime(target->profile, target->runtime, &config);
	else if (keeping_decide(caller, &request, &config, err) < 0)
		return NULL;
	if (config.profile->is_pinned && streq(target->name, DEFAULT_SANDBOX))
		config.lifetime_ms = config.idle_ms = UNLIMITED;
	if (!(sandbox = add_sandbox(caller, &request, &config, NULL, err)))
		return NULL;
	sandbox->is_for_tools = true;
	if (last != &none)
		sandbox->notice = strdup(last->cause);
	return sandbox;
}
