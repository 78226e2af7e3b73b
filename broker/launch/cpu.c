#include "broker/launch/cpu.h"

#include <inttypes.h>
#include <sys/signalfd.h>

#include "broker/launch/launcher.h"

/*
 * The scheduler may run dozens of jobs for a tick each before it picks the runner, so half of this
 * is too little. The jobs can spend a loan too, and can bring one about, so loans are rationed.
 */
#define LOAN_MS 100
#define LOAN_INTERVAL_MS (10 * SECOND_MS)
#define LOAN_BURST 50

int cpu_open_requests(void)
{
	sigset_t late;

	sigemptyset(&late);
	sigaddset(&late, SIGNAL_RUNNER_IS_LATE);
	sigprocmask(SIG_BLOCK, &late, NULL);
	return signalfd(-1, &late, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool cpu_take_request(int requests)
{
	static uint64_t repaid_ms;
	struct signalfd_siginfo request;
	uint64_t now = now_ms();

	if (read(requests, &request, sizeof(request)) < 0 ||
	    repaid_ms > now + LOAN_BURST * LOAN_INTERVAL_MS)
		return false;
	repaid_ms = MAX(repaid_ms, now) + LOAN_INTERVAL_MS;
	return true;
}

void cpu_lend(int cgroup)
{
	const char *file = cgroup_is_v2() ? "cpu.max" : "cpu.cfs_quota_us";
	char usual[64];
	int64_t quota_us = file_read_text(cgroup, file, usual, sizeof(usual)) < 0
				   ? 0
				   : strtoll(usual, NULL, 10);
	const char *raised = FORMAT("%" PRId64, quota_us + LOAN_MS * INT64_C(1000));

	if (quota_us <= 0 || file_write_text(cgroup, file, raised) < 0)
		return;
	poll(NULL, 0, LOAN_MS);
	if (file_write_text(cgroup, file, usual) < 0 && errno != ENOENT && errno != ENODEV)
		launcher_ended(&(struct error){ .code = ERR_UNAVAILABLE,
						.message = "its CPU limit could not be put back" });
}
