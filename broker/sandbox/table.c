/* Which sandboxes exist, whose they are, and whether there may be another. */
#include <inttypes.h>
#include <stdio.h>

#include "broker/front/requests.h"
#include "broker/host.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/sandbox.h"

#define SANDBOXES_MAX 4096

/* Removals may lag this far behind a tenant's quota before they count against it. */
#define ENDING_MAX 32

struct sandboxes sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);

bool sandbox_is_visible(const struct sandbox *sandbox, const struct tenant *tenant)
{
	return sandbox->tenant == tenant && sandbox->state != SANDBOX_ENDING;
}

struct sandbox *sandbox_find(const struct tenant *tenant, const char *wanted, struct error *err)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox_is_visible(sandbox, tenant) && *wanted &&
		    (streq(sandbox->plan.id, wanted) || streq(sandbox->name, wanted))) {
			sandbox->used_ms = now_ms();
			return sandbox;
		}
	error_set(err, ERR_NOT_FOUND, "there is no sandbox \"%s\"; it may have expired", wanted);
	return NULL;
}

static int check_room(const struct tenant *tenant, const char *name, struct error *err)
{
	uint64_t all = 0, live = 0, ending = 0;
	const struct sandbox *sandbox;

	if (broker.is_stopping)
		return error_set(err, ERR_UNAVAILABLE, "the server is stopping");
	if (sandbox_find(tenant, name, err))
		return error_set(err, ERR_CONFLICT, "name: there is already a sandbox \"%s\"",
				 name);
	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		all++;
		if (sandbox->tenant == tenant)
			*(sandbox->state == SANDBOX_ENDING ? &ending : &live) += 1;
	}
	if (live >= tenant->max_sandboxes || live + ending >= tenant->max_sandboxes + ENDING_MAX)
		return error_set(err, ERR_OVER_QUOTA,
				 "max_sandboxes: you have all %" PRIu64 "; remove one, or wait",
				 tenant->max_sandboxes);
	if (all >= SANDBOXES_MAX)
		return error_set(err, ERR_UNAVAILABLE, "the server has its limit of %d sandboxes",
				 SANDBOXES_MAX);
	return 0;
}

static struct sandbox *add_sandbox(const struct tenant *tenant,
				   const struct sandbox_request *request, const struct grant *grant,
				   int creator, struct error *err)
{
	struct plan plan = { .grant = *grant };

	if (check_room(tenant, request->name, err) < 0 || plan_choose_user(&plan, err) < 0)
		return NULL;
	host_random_id(plan.id);

	struct sandbox *sandbox = malloc(sizeof(*sandbox));

	if (!sandbox) {
		error_no_memory(err);
		return NULL;
	}
	*sandbox = (struct sandbox){
		.tenant = tenant,
		.plan = plan,
		.is_one_shot = request->one_shot,
		.creator = creator,
		.remover = NO_CLIENT,
		.created_ms = now_ms(),
		.created_unix_ms = clock_ms(CLOCK_REALTIME),
	};
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", request->name);
	TAILQ_INSERT_TAIL(&sandboxes, sandbox, entry);
	if (sandbox_launch(sandbox, err) == 0)
		return sandbox;
	sandbox_free(sandbox);
	return NULL;
}

struct sandbox *sandbox_create(const struct tenant *tenant, const struct sandbox_request *request,
			       int creator, struct error *err)
{
	struct grant grant;

	if (decide_sandbox(&broker.policy, tenant, request, &grant, err) < 0)
		return NULL;
	return add_sandbox(tenant, request, &grant, creator, err);
}

struct sandbox *sandbox_create_for_tools(const struct tenant *tenant, const struct place *place,
					 struct error *err)
{
	static const struct departure none;
	const struct departure *last = departed_find(tenant, place->name) ?: &none;
	const struct sandbox_request request = { .profile = last->profile,
						 .image = last->image,
						 .limits = last->limits,
						 .language = "",
						 .name = place->name };
	const struct profile *profile = place->profile;
	struct grant grant = { .profile = profile,
			       .backend = place->runtime.backend,
			       .is_clients_runtime = true,
			       .limits = profile->limits,
			       .lifetime_ms = profile->max_lifetime_ms,
			       .idle_ms = profile->idle_ms };

	if (place->runtime.target)
		snprintf(grant.target, sizeof(grant.target), "%s", place->runtime.target);
	else if (decide_sandbox(&broker.policy, tenant, &request, &grant, err) < 0)
		return NULL;
	if (grant.profile->is_pinned && streq(place->name, DEFAULT_SANDBOX))
		grant.lifetime_ms = grant.idle_ms = UNLIMITED;

	struct sandbox *sandbox = add_sandbox(tenant, &request, &grant, NO_CLIENT, err);

	if (sandbox && last != &none)
		sandbox->notice = strdup(last->cause);
	return sandbox;
}

void sandbox_free(struct sandbox *sandbox)
{
	TAILQ_REMOVE(&sandboxes, sandbox, entry);
	link_free(sandbox->runner);
	link_free(sandbox->launcher);
	event_release(sandbox->timer);
	free(sandbox->limit_hint);
	free(sandbox->notice);
	free(sandbox);
}

struct msg sandbox_describe(const struct sandbox *sandbox)
{
	const struct grant *grant = &sandbox->plan.grant;

	return (struct msg){
		.type = MSG_SANDBOX,
		.info = { .id = sandbox->plan.id,
			  .name = sandbox->name,
			  .profile = grant->profile->name,
			  .image = *grant->target ? grant->target : image_familiar(grant->image),
			  .ready = sandbox->state >= SANDBOX_READY,
			  .created_unix_ms = sandbox->created_unix_ms,
			  .expires_unix_ms =
				  MIN(sandbox->created_unix_ms + grant->lifetime_ms, UNLIMITED),
			  .limits = backend_is_attached(grant->backend) ? (struct limits){ 0 }
									: grant->limits },
	};
}
