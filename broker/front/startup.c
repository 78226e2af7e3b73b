#include "broker/front/startup.h"

#include "broker/front/listeners.h"
#include "broker/front/supervisor.h"
#include "common/base/log.h"

static size_t unsettled;

static int open_doors(struct error *err)
{
	listeners_announce();
	return supervisor_start(err);
}

static void give_up(const struct error *cause)
{
	log_line("%s", cause->message);
	broker_stop(broker.failure_status);
}

int startup_begin(struct error *err)
{
	const struct policy *policy = &broker.policy;

	if (broker.is_private)
		return supervisor_start(err);
	for (size_t i = 0; i < policy->tenant_count; i++) {
		struct sandbox *sandbox;
		struct place place;

		if (tools_decide_place(policy, &policy->tenants[i], "", "", &place, err) < 0 ||
		    !place.profile->is_pinned)
			continue;
		if (!(sandbox = sandbox_create_for_tools(&policy->tenants[i], &place, err))) {
			/* From the loop, so that those already begun are removed. */
			give_up(err);
			return 0;
		}
		sandbox->holds_up_start = true;
		unsettled++;
	}
	return unsettled ? 0 : open_doors(err);
}

void startup_settle(struct sandbox *sandbox, const struct error *cause)
{
	struct error err;

	if (!sandbox->holds_up_start || broker.is_stopping)
		return;
	sandbox->holds_up_start = false;
	if (cause && !backend_is_attached(sandbox->plan.grant.backend)) {
		give_up(cause);
		return;
	}
	/* Its owner may start it after us. */
	if (cause)
		log_line("warning: %s", cause->message);
	if (--unsettled == 0 && open_doors(&err) < 0)
		give_up(&err);
}
