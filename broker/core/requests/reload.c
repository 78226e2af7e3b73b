#include "broker/core/requests/reload.h"

#include <stdio.h>

#include "broker/core/audit/line.h"
#include "broker/core/base/monitor.h"
#include "broker/core/net/network.h"
#include "broker/core/net/proxies.h"
#include "broker/core/requests/dispatch.h"
#include "broker/core/requests/reread.h"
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

/* Whoever reads this can find it in the audit log. A refusal has a line for each fault. */
static void report(void *owner, struct store_outcome outcome UNUSED)
{
	struct error *refusal = owner;

	if (!*refusal->message) {
		log_line("reloaded %s", core.policy->saved.source);
		reread_answer((struct msg){ .type = MSG_DONE });
		return;
	}
	error_prefix(refusal, "the new policy is refused, and the old one stays");
	for (char *rest = FORMAT("%s", refusal->message), *line; (line = strsep(&rest, "\n"));)
		log_line("%s", line);
	reread_answer(msg_of_error(0, refusal));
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
	static struct error refusal;

	if (wait.then)
		report(&refusal, (struct store_outcome){ 0 });
	store_cancel(&wait);
	error_set(&refusal, ERR_CONFLICT, "%s", msg->reload.refusal);
	if ((host_account.counters[COUNTER_RELOAD_FAILED] = *refusal.message != '\0'))
		line_write_server("reload_refused");
	else if (replace_policy(has_workspaces, err) < 0)
		return -1;
	if (!msg->reload.has_more)
		reread_note_loaded();
	store_await(&wait, report, &refusal);
	return 0;
}
