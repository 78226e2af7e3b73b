#include "broker/monitor/reload.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "broker/monitor/children.h"
#include "broker/monitor/monitor.h"
#include "broker/policy/load.h"
#include "common/base/log.h"

#define LOAD_TIMEOUT_MS (30 * SECOND_MS)

static struct task loader;
static bool wants_another;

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

static int replace_policy(int loaded, struct error *err)
{
	struct policy *new = policy_restore(loaded, err);
	const char *difference = new ? fixed_difference(policy, new) : NULL;
	int saved = -1;

	if (difference) {
		error_set(err, ERR_INVALID, "only stopping and starting the server can change %s",
			  difference);
	} else if (new) {
		policy_follow(new, policy);
		saved = policy_save(new, err);
	}
	policy_release(saved < 0 ? new : policy);
	if (saved < 0)
		return -1;
	policy = new;
	/* Their rules are the last policy's, and a core that lies would go on using them. */
	children_retire_proxies();
	link_attach_fd(core, saved);
	return close(saved);
}

static void set_socket_modes(void)
{
	for (size_t i = 0; policy->is_keyless && i < listeners.count; i++) {
		const char *path = listeners.addresses[i].local.sun_path;

		if (listeners.has_our_file[i] &&
		    fchmodat(AT_FDCWD, path, policy_socket_mode(policy), AT_SYMLINK_NOFOLLOW) < 0)
			log_line("warning: cannot set the mode of %s: %s", path, strerror(errno));
	}
}

/* The core says how it went, once it has taken effect. */
static void on_loaded(struct task *task, const struct error *failure)
{
	struct error err = failure ? *failure : (struct error){ 0 };

	server.reload_failed = failure || replace_policy(task->output, &err) < 0;
	set_socket_modes();
	monitor_answer(
		0, (struct msg){ MSG_RELOAD, .reload = { server.reload_failed ? err.message : "",
							 wants_another } });
	if (!core)
		log_line("%s", server.reload_failed ? err.message : "reloaded the policy");
	if (wants_another)
		reload_start();
}

/* Reading it looks up users and examines paths, either of which can hang. */
void reload_start(void)
{
	const char *args[] = { "--load", "--policy", policy->saved.source, NULL };
	struct error err;

	loader.on_done = on_loaded;
	wants_another = loader.child.pid;
	if (!wants_another &&
	    task_start(&loader, PROGRAM_SETUP, args, -1, LOAD_TIMEOUT_MS, &err) < 0)
		on_loaded(&loader, &err);
}

int reload_request(const struct msg *request, struct error *err)
{
	if (!server.keeps_state)
		return error_set(err, ERR_CONFLICT, "the server was started with no --policy");
	monitor_answer(request->id, (struct msg){ .type = MSG_DONE });
	reload_start();
	return 0;
}
