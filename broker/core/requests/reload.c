#include "broker/core/requests/reload.h"

#include <stdio.h>

#include "broker/core/audit/line.h"
#include "broker/core/base/monitor.h"
#include "broker/core/net/network.h"
#include "broker/core/net/proxies.h"
#include "broker/core/requests/dispatch.h"
#include "broker/core/requests/supervisor.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/pool.h"
#include "broker/core/sandbox/queue.h"
#include "broker/core/sandbox/starters.h"
#include "broker/core/workspace/owners.h"
#include "broker/core/workspace/workspace.h"
#include "broker/policy/load.h"
#include "common/base/log.h"

/* What the sandbox needs that the policy no longer gives, or NULL. */
static const char *withdrawn_from(const struct sandbox *sandbox)
{
	const struct tenant *tenant = sandbox->account->tenant;
	const struct sandbox_config *config = &sandbox->config;

	if (!tenant)
		return "tenant";
	if (!decide_work_goes_on(core.policy, tenant, &sandbox->maker.identity))
		return "creator";
	if (!strings_contain(tenant->profiles, config->profile->name))
		return "profile";
	if (config->is_clients_runtime &&
	    !tools_allow_runtime(tenant,
				 (struct runtime){ (enum backend)config->backend, config->target }))
		return "runtime";
	return NULL;
}

void reload_check_sandboxes(void)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		const char *withdrawn = withdrawn_from(sandbox);

		if (withdrawn)
			sandbox_end(sandbox, CAUSE(ERR_DENIED,
						   "the policy no longer allows the sandbox's %s",
						   withdrawn));
		starters_follow_policy(sandbox);
		network_follow_policy(sandbox);
	}
}

/* Whoever reads this can find it in the audit log. */
static void report(void *text, struct store_outcome outcome UNUSED)
{
	log_line("%s", (const char *)text);
}

static int replace_policy(bool has_workspaces, struct error *err)
{
	AUTO_FD int journal = monitor_take_fd();
	struct policy *old = core.policy, *new = policy_restore(journal, err);

	if (!new)
		return -1;
	core.policy = new;
	accounts_follow_policy();
	if (has_workspaces && owners_follow_policy(err) < 0)
		return -1;
	line_write_server("reload");
	pool_follow_policy();
	workspaces_follow_policy();
	dispatch_drop_revoked();
	reload_check_sandboxes();
	proxies_follow_policy();
	policy_release(old);
	supervisor_configure();
	queue_wake();
	return 0;
}

int reload_take(const struct msg *msg, bool has_workspaces, struct error *err)
{
	static struct store_wait wait;
	static char text[2 * ERROR_MESSAGE_MAX];

	if (wait.then)
		report(text, (struct store_outcome){ 0 });
	store_cancel(&wait);
	if ((host_account.counters[COUNTER_RELOAD_FAILED] = *msg->text != '\0')) {
		line_write_server("reload_refused");
		snprintf(text, sizeof(text), "the new policy is refused, and the old one stays: %s",
			 msg->text);
	} else {
		if (replace_policy(has_workspaces, err) < 0)
			return -1;
		snprintf(text, sizeof(text), "reloaded %s", core.policy->saved.source);
	}
	store_await(&wait, report, text);
	return 0;
}
