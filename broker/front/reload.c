#include "broker/front/reload.h"

#include <sys/stat.h>

#include "broker/audit/audit.h"
#include "broker/front/listeners.h"
#include "broker/front/requests.h"
#include "broker/front/supervisor.h"
#include "broker/front/tls.h"
#include "broker/host.h"
#include "broker/net/tunnels.h"
#include "broker/sandbox/pool.h"
#include "broker/sandbox/queue.h"
#include "broker/sandbox/starters.h"
#include "broker/workspace/owners.h"
#include "broker/workspace/store.h"
#include "common/base/log.h"

static bool are_same(struct strings a, struct strings b)
{
	for (size_t i = 0; i < a.count; i++)
		if (!strings_contain(b, a.items[i]))
			return false;
	return a.count == b.count;
}

static bool is_same_range(struct uid_range a, struct uid_range b)
{
	return a.first == b.first && a.last == b.last;
}

/* What was settled when the server started. NULL if none of it differs. */
static const char *fixed_difference(const struct policy *old, const struct policy *new)
{
	if (!are_same(old->listen, new->listen))
		return "`listen`";
	if (!streq(old->state_dir ?: "", new->state_dir ?: ""))
		return "`state_dir`";
	if (!is_same_range(old->uid_range, new->uid_range) ||
	    !is_same_range(old->pod_uid_range, new->pod_uid_range))
		return "`uid_range`";
	if (old->is_keyless != new->is_keyless)
		return "whether there are `tenants`";
	return !old->tls.key_path != !new->tls.key_path ? "whether there is `tls`" : NULL;
}

static int check(struct policy *new, struct error *err)
{
	const char *difference = fixed_difference(broker.policy, new);

	if (difference)
		return error_set(err, ERR_INVALID, "only a restart can change %s", difference);
	if (host_check_uid_range(new, err) < 0 || tls_load(new, err) < 0)
		return -1;
	/* Last, since it takes effect. */
	return owners_follow(new, err);
}

static struct policy *load(const char *path, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct policy *new = NULL;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		error_sys(err, "open %s", path);
	else if (!S_ISREG(status.st_mode))
		error_set(err, ERR_INVALID, "%s is not a regular file", path);
	else if ((new = host_load_policy(fd, path, err)) && check(new, err) == 0)
		return new;
	policy_release(new);
	return NULL;
}

/* What the sandbox needs that the policy no longer gives, or NULL. */
static const char *withdrawn_from(const struct sandbox *sandbox)
{
	const struct tenant *tenant = sandbox->account->tenant;
	const struct sandbox_config *config = &sandbox->plan.config;

	if (!tenant)
		return "tenant";
	if (!decide_work_goes_on(broker.policy, tenant, &sandbox->maker))
		return "creator";
	if (!strings_contain(tenant->profiles, config->profile->name))
		return "profile";
	if (config->is_clients_runtime &&
	    !tools_allow_runtime(tenant,
				 (struct runtime){ (enum backend)config->backend, config->target }))
		return "runtime";
	return NULL;
}

static void hold_sandboxes_to_policy(void)
{
	struct sandbox *sandbox;
	struct error cause;

	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		const char *withdrawn = withdrawn_from(sandbox);

		if (withdrawn) {
			error_set(&cause, ERR_DENIED,
				  "the policy no longer allows the sandbox's %s", withdrawn);
			sandbox_end(sandbox, &cause);
		}
		starters_follow_policy(sandbox);
		network_follow_policy(sandbox);
	}
}

void reload_policy(const char *path)
{
	struct error err;
	struct policy *old = broker.policy, *new = load(path, &err);

	host_account.counters[COUNTER_RELOAD_FAILED] = !new;
	if (!new) {
		audit_server("reload_refused");
		log_line("the new policy is refused, and the old one stays: %s", err.message);
		return;
	}
	broker.policy = new;
	accounts_follow_policy();
	audit_server("reload");
	pool_follow_policy();
	workspaces_follow_policy();
	requests_drop_revoked();
	hold_sandboxes_to_policy();
	policy_release(old);
	host_claim_cgroup();
	listeners_follow_policy();
	supervisor_configure();
	queue_wake();
	log_line("reloaded %s", path);
}
