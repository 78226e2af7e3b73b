#include "broker/core/requests/startup.h"

#include "broker/core/base/monitor.h"
#include "broker/core/requests/stop.h"
#include "broker/core/requests/supervisor.h"
#include "broker/core/sandbox/create.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/pool.h"
#include "common/base/log.h"

static size_t unsettled;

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

static struct sandbox *start_pinned(const struct caller *server, const struct target *target,
				    struct error *err)
{
	struct sandbox *sandbox = sandbox_create_for_tools(server, target, err);

	if (!sandbox &&
	    (target->profile->teardown == TEARDOWN_STOP || workspace_find(server, target->name))) {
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
	struct target target;

	tools_decide_target(core.policy, tenant, "", "", &target, err);
	*err->message = '\0';
	if (tenant->is_per_user ||
	    !(server.account = account_open(tenant->id, tenant->name, NULL, err)))
		return NULL;
	if (target.profile->is_pinned && core.server.mode != MODE_PRIVATE)
		return start_pinned(&server, &target, err);
	if (core.server.tries_first && tenant == core.policy->tenants)
		return sandbox_create(&server, &trial, err);
	return NULL;
}

void startup_begin(void)
{
	struct error err;

	unsettled = 1;
	/* A later core must not keep the server from those who have work there. */
	for (size_t i = 0; !core.server.has_served && i < core.policy->tenant_count; i++) {
		struct sandbox *sandbox = start_for(&core.policy->tenants[i], &err);

		if (sandbox) {
			sandbox->holds_up_start = true;
			unsettled++;
		} else if (*err.message) {
			give_up(&err);
			return;
		}
	}
	note_settled();
}

void startup_settle(struct sandbox *sandbox, const struct error *cause)
{
	struct error err;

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
	if (sandbox->is_one_shot) {
		error_set(&err, ERR_CONFLICT, "the trial is over");
		sandbox_end(sandbox, &err);
	}
	note_settled();
}
