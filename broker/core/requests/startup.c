#include "broker/core/requests/startup.h"

#include "broker/core/base/monitor.h"
#include "broker/core/requests/stop.h"
#include "broker/core/requests/supervisor.h"
#include "broker/core/sandbox/create.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/pool.h"
#include "common/base/log.h"

static size_t unsettled = 1; /* startup_begin() itself, and its sandboxes */

static void open_to_clients(void *owner UNUSED, struct store_outcome outcome UNUSED)
{
	monitor_tell((struct msg){ .type = MSG_READY });
	for (size_t i = 0; !core.server.has_served && i < core.server.announcement.count; i++)
		log_line("%s", core.server.announcement.items[i]);
	pool_follow_policy();
	supervisor_open();
}

static void note_settled(void)
{
	static struct store_wait wait;

	if (--unsettled == 0)
		store_await(&wait, open_to_clients, NULL);
}

static void give_up(const struct error *cause)
{
	log_line("%s", cause->message);
	core.has_failed = true;
	stop_now();
}

/* What one tenant has stored, or has used up, must not keep the server from the others. */
static void do_without(const struct account *account, const struct error *cause)
{
	log_line("warning: the default sandbox of tenant %s did not start: %s", account->name,
		 cause->message);
}

static const struct tenant *first_with_profiles(void)
{
	const struct tenant *tenant = core.policy->tenants;

	while (tenant->is_metrics_only)
		tenant++;
	return tenant;
}

static int start_for(const struct tenant *tenant, struct error *err)
{
	const struct sandbox_request trial = {
		.profile = "", .image = "", .name = "", .language = "", .one_shot = true
	};
	const struct caller server = { .account =
					       account_open(tenant->id, tenant->name, NULL, err) };
	struct sandbox *sandbox;
	struct target target;

	if (!server.account || tools_decide_target(core.policy, tenant, "", "", &target, err) < 0)
		return -1;

	bool is_pinned = target.profile->is_pinned && core.server.mode != MODE_PRIVATE;

	if (!is_pinned && (!core.server.tries_first || tenant != first_with_profiles()))
		return 0;
	sandbox = is_pinned ? sandbox_create_for_tools(&server, &target, err)
			    : sandbox_create(&server, &trial, err);
	if (sandbox) {
		sandbox->holds_up_start = true;
		unsettled++;
	} else if (is_pinned && (target.profile->teardown == TEARDOWN_STOP ||
				 workspace_find(&server, target.name))) {
		do_without(server.account, err);
	} else {
		return -1;
	}
	return 0;
}

void startup_begin(void)
{
	const struct tenant *tenants = core.policy->tenants;
	struct error err;

	/* A later core must not keep the server from those who have work there. */
	for (size_t i = 0; !core.server.has_served && i < core.policy->tenant_count; i++)
		if (!tenants[i].is_per_user && !tenants[i].is_metrics_only &&
		    start_for(&tenants[i], &err) < 0) {
			give_up(&err);
			return;
		}
	note_settled();
}

void startup_settle(struct sandbox *sandbox, const struct error *cause)
{
	if (!sandbox->holds_up_start || core.is_draining)
		return;
	sandbox->holds_up_start = false;
	if (cause && sandbox->config.keeps_workspace) {
		do_without(sandbox->account, cause);
	} else if (cause && backend_is_attached(sandbox->config.backend)) {
		/* Its owner may start it after us. */
		log_line("warning: %s", cause->message);
	} else if (cause) {
		give_up(cause);
		return;
	}
	if (sandbox->is_one_shot)
		sandbox_end(sandbox, CAUSE(ERR_CONFLICT, "the trial is over"));
	note_settled();
}
