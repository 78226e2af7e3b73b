#include "broker/monitor/restart.h"

#include "broker/monitor/children.h"
#include "broker/monitor/launchers.h"
#include "broker/monitor/logger.h"
#include "broker/monitor/monitor.h"
#include "broker/policy/load.h"
#include "common/wire/journal.h"

#define CHECK_TIMEOUT_MS (20 * SECOND_MS)

static struct task checker;
static bool is_due;

static void add_listener(const struct msg *saved)
{
	size_t at = listeners.count++;

	listeners.fds[at] = (int)saved->listener.fd;
	listeners.has_our_file[at] = saved->listener.has_our_file;
	listeners.addresses[at].size = sizeof(listeners.addresses[at].local);
	getsockname(listeners.fds[at], &listeners.addresses[at].any, &listeners.addresses[at].size);
}

int restart_take_over(int journal, struct error *err)
{
	static struct arena texts;
	uint64_t offset = 0;
	struct msg saved;

	if (journal_expect(journal, &offset, MSG_SERVER, &texts, &saved, err) < 0)
		return -1;
	server = saved.server;
	if (!(policy = policy_restore((int)server.policy_fd, err)))
		return -1;
	close((int)server.policy_fd);
	for (;;) {
		AUTO_ARENA struct arena arena = { 0 };
		int result = journal_read(journal, &offset, &arena, &saved, err);

		if (result <= 0)
			return result;
		if (saved.type == MSG_LISTENER)
			add_listener(&saved);
		else if (launchers_restore(&saved, err) < 0)
			return -1;
	}
}

static void on_checked(struct task *task, const struct error *failure)
{
	is_due = !failure && core && task->core_number == server.core_restarts;
	task_answer(task,
		    failure ? (struct msg){ MSG_ERROR, .error = { ERR_CONFLICT, failure->message } }
			    : (struct msg){ .type = MSG_DONE });
}

int restart_request(const struct msg *request, struct error *err)
{
	AUTO_FD int saved = policy_save(policy, err);

	if (saved < 0)
		return -1;
	if (checker.child.pid || is_due)
		return error_set(err, ERR_CONFLICT, "the server is restarting already");
	checker = (struct task){ .on_done = on_checked, .request_id = request->id };
	return task_start(&checker, PROGRAM_INSTALLED_SETUP,
			  (const char *[]){ "--take-over", LASTING_FINGERPRINT, NULL }, saved,
			  CHECK_TIMEOUT_MS, err);
}

bool restart_is_due(void)
{
	return is_due;
}

int restart_now(struct error *err)
{
	AUTO_FD int saved = policy_save(policy, err);
	AUTO_FD int journal = journal_new(NULL, 0, err);
	uint64_t offset = 0;

	is_due = server.restart_failed = false;
	if (saved < 0 || journal < 0)
		return -1;
	server.policy_fd = fd_inherit(saved);

	int failed =
		journal_write(journal, &offset, &(struct msg){ MSG_SERVER, .server = server }, err);

	for (size_t i = 0; i < listeners.count; i++) {
		const struct msg listener = { MSG_LISTENER,
					      .listener = { (uint64_t)listeners.fds[i],
							    listeners.has_our_file[i] } };

		failed |= journal_write(journal, &offset, &listener, err);
	}
	if (failed || launchers_save(journal, &offset, err) < 0)
		return -1;
	logger_stop();
	journal_exec_monitor(server.mode, journal, err);
	logger_start(&(struct error){ 0 });
	return -1;
}
