#include "broker/front/startup.h"

#include "broker/front/listeners.h"
#include "broker/front/requests.h"
#include "broker/front/supervisor.h"
#include "broker/sandbox/pool.h"
#include "broker/workspace/store.h"
#include "common/base/log.h"

static size_t unsettled;

static int open_doors(struct error *err)
{
	if (!broker.is_private)
		listeners_announce();
	pool_follow_policy();
	return supervisor_start(err);
}

static void give_up(const struct error *cause)
{
	log_line("%s", cause->message);
	broker_stop(broker.failure_status);
}

/* What one tenant has stored, or has used up, must not keep the server from the others. */
static void do_without(const struct account *account, const struct error *cause)
{
	log_line("warning: the default sandbox of tenant %s did not start: %s", account->name,
		 cause->message);
}

static struct sandbox *start_pinned(const struct caller *server, const struct place *place,
				    struct error *err)
{
	struct sandbox *sandbox = sandbox_create_for_tools(server, place, err);

	if (!sandbox &&
	    (place->profile->teardown == TEARDOWN_STOP || workspace_find(server, place->name))) {
		do_without(server->account, err);
		*err->message = '\0';
	}
	return sandbox;
}

/* NULL with an empty message if the tenant needs none. */
static struct sandbox *start_for(const struct tenant *tenant, struct error *err)
{
	const struct sandbox_request trial = {
		.profile = "", .image = "", .name = "", .language = "", .one_shot = true
	};
	struct caller server = { 0 };
	struct place place;

	tools_decide_place(broker.policy, tenant, "", "", &place, err);
	*err->message = '\0';
	if (tenant->is_per_user ||
	    !(server.account = account_open(tenant, &server.credential.identity, err)))
		return NULL;
	if (place.profile->is_pinned && !broker.is_private)
		return start_pinned(&server, &place, err);
	if (broker.tries_first && tenant == broker.policy->tenants)
		return sandbox_create(&server, &trial, NO_CLIENT, err);
	return NULL;
}

int startup_begin(struct error *err)
{
	for (size_t i = 0; i < broker.policy->tenant_count; i++) {
		struct sandbox *sandbox = start_for(&broker.policy->tenants[i], err);

		if (sandbox) {
			sandbox->holds_up_start = true;
			unsettled++;
		} else if (*err->message) {
			/* By way of the loop, so that those already begun are removed. */
			give_up(err);
			return 0;
		}
	}
	return unsettled ? 0 : open_doors(err);
}

void startup_settle(struct sandbox *sandbox, const struct error *cause)
{
	struct error err;

	if (!sandbox->holds_up_start || broker.is_draining)
		return;
	sandbox->holds_up_start = false;
	if (cause && sandbox->plan.config.keeps_workspace) {
		do_without(sandbox->account, cause);
	} else if (cause && backend_is_attached(sandbox->plan.config.backend)) {
		/* Its owner may start it after us. */
		log_line("warning: %s", cause->message);
	} else if (cause) {
		give_up(cause);
		return;
	}
	if (sandbox->is_one_shot) {
		error_set(&err, ERR_CONFLICT, "the trial is over");
		sandbox_end(sandbox, &err);
	}
	if (--unsettled == 0 && open_doors(&err) < 0)
		give_up(&err);
}
