/*
 * cordon-core: checks keys, keeps quotas, sees each sandbox through its life and relays its jobs.
 * It can open, connect to and run nothing, and makes no call that could wait. It trusts the
 * monitor; never the supervisor, a runner or a proxy.
 */
#include "broker/core/audit/line.h"
#include "broker/core/audit/refusals.h"
#include "broker/core/base/monitor.h"
#include "broker/core/requests/health.h"
#include "broker/core/requests/reload.h"
#include "broker/core/requests/startup.h"
#include "broker/core/requests/stop.h"
#include "broker/core/requests/supervisor.h"
#include "broker/core/sandbox/capture.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/keeping.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/pool.h"
#include "broker/core/sandbox/queue.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/restore.h"
#include "broker/core/sandbox/saved.h"
#include "broker/core/sandbox/sweep.h"
#include "broker/core/workspace/owners.h"
#include "broker/policy/load.h"
#include "common/base/log.h"
#include "common/base/peer.h"
#include "common/filters/programs.h"
#include "common/wire/service.h"

static bool has_started, is_closing;

static void observe(struct sandbox *sandbox, const struct error *cause)
{
	queue_wake();
	pool_observe(sandbox, cause);
	startup_settle(sandbox, cause);
}

static void on_expired(struct workspace *workspace)
{
	struct sandbox *sandbox = workspace->sandbox;

	keeping_note_removed(workspace, NULL);
	if (sandbox)
		sandbox_end(sandbox, CAUSE(ERR_CONFLICT, "its retention has run out"));
}

static void on_minute(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	audit_sum_up();
	accounts_collect();
}

static int start(struct error *err)
{
	const struct server *server = &core.server;

	has_started = true;
	if (server->keeps_state) {
		restore_finish();
		if (owners_follow_policy(err) < 0)
			return -1;
		workspaces_follow_policy();
		snapshots_start(sweep_now);
	}
	line_write_server(!server->has_served   ? "start"
			  : server->has_crashed ? "core_restart"
						: "restart");
	if (server->mode == MODE_SWEEP) {
		sweep_now();
		stop_now();
	} else if (!core.is_draining) {
		if (server->keeps_state || server->has_served)
			sweep_soon();
		startup_begin();
	}
	return 0;
}

static int on_found_in_store(const struct msg *msg, struct error *err)
{
	if (msg->type == MSG_WORKSPACE)
		return workspace_load(msg, err);
	if (msg->type == MSG_SNAPSHOT_RECORD)
		return snapshot_add(&msg->snapshot, err) ? 0 : -1;
	if (msg->type == MSG_OWNERS)
		return owners_load(msg->bytes, err);
	if (msg->type != MSG_AUDIT)
		return start(err);
	if (!sandbox_with_id(msg->sandbox))
		audit_end_late(msg->sandbox, msg->audit.tenant,
			       core.server.has_served ? "the server's core was restarted"
						      : AUDIT_NO_STOP
				       "; this line is from its next start");
	return 0;
}

static int take_server(const struct msg *msg, struct error *err)
{
	static struct arena texts;
	AUTO_FD int journal = monitor_take_fd();
	struct msg copy;

	if (msg_copy(msg, &texts, &copy, err) < 0 || !(core.policy = policy_restore(journal, err)))
		return -1;
	core.server = copy.server;
	host_account.counters[COUNTER_RELOAD_FAILED] = core.server.reload_failed;
	host_account.counters[COUNTER_RESTART_FAILED] = core.server.restart_failed;
	host_account.counters[COUNTER_CORE_RESTARTS] = core.server.core_restarts;
	restore_begin();
	return 0;
}

/* The monitor has handed over all that it had. */
static int take_ready(struct error *err)
{
	saved_empty_unused();
	if (*core.server.store_dir && store_init(on_found_in_store, err) < 0)
		return -1;
	reload_check_sandboxes();
	return *core.server.store_dir ? 0 : start(err);
}

static int take_news(const struct msg *msg, struct error *err)
{
	if (msg->type == MSG_PING)
		monitor_tell((struct msg){ .type = MSG_PONG });
	else if (msg->type == MSG_SUPERVISOR)
		supervisor_take(msg, monitor_take_fd());
	else if (msg->type == MSG_SHUT_DOWN)
		(msg->drains ? stop_after_drain : stop_now)();
	else if (msg->type == MSG_RELOAD)
		return reload_take(msg, has_started, err);
	else if (msg->type == MSG_SERVER)
		return take_server(msg, err);
	else if (msg->type == MSG_LAUNCHER)
		return restore_launcher(msg, err);
	else if (msg->type == MSG_PUBLISHED)
		restore_port(msg);
	else if (msg->type == MSG_READY)
		return take_ready(err);
	return 0;
}

static void on_news(void *owner UNUSED, const struct msg *msg)
{
	struct error err;

	if (take_news(msg, &err) < 0)
		service_exit(-1, &err);
}

/* An answer may be waiting for the log, and the last lines come after it. */
static bool is_done(void)
{
	if (!is_closing && (core.is_leaving || stop_is_done()) && !store_is_behind()) {
		is_closing = true;
		supervisor_close(CANCEL_RESTART);
		audit_sum_up();
		if (!core.is_leaving && has_started)
			line_write_server("stop");
		lines_settle(AUDIT_CLOSES);
	}
	return is_closing && !store_is_behind();
}

static int run(int argc, char **argv, struct error *err)
{
	const struct timeval minute = { .tv_sec = 60 };
	struct event *timer;

	if (service_init(argc, argv, err) < 0 || loop_init(err) < 0)
		return -1;
	/* Whatever opens a file or a socket does it now. */
	json_object_seed(0);
	if (sodium_init() < 0 || peer_init() < 0)
		return error_sys(err, "start");
	if (service_confine(&(struct confinement){ CORE_UID, "", .filter = &core_program }, err) <
	    0)
		return -1;
	lifecycle_observer = observe;
	relay_on_last_job = sandbox_finish;
	if (monitor_init(on_news, err) < 0 || queue_init(err) < 0 || pool_init(err) < 0 ||
	    sweep_init(err) < 0 || health_init(err) < 0 || captures_init(err) < 0 ||
	    workspaces_init(on_expired, err) < 0)
		return -1;
	if (!(timer = event_new(loop, -1, EV_PERSIST, on_minute, NULL)) ||
	    event_add(timer, &minute) < 0)
		return error_no_memory(err);
	if (loop_run(is_done, err) < 0)
		return -1;
	monitor_flush();
	return 0;
}

int main(int argc, char **argv)
{
	struct error err;
	int result = run(argc, argv, &err);
	bool has_left_something =
		core.server.mode == MODE_SWEEP && host_account.counters[COUNTER_SWEEP_FAILING];

	if (result == 0 && (core.has_failed || has_left_something))
		_exit(EXIT_REFUSED);
	service_exit(result, &err);
}
