/* The local backend: bubblewrap over the host's /usr. Runs in a launcher. */
#include "broker/launch/cpu.h"
#include "broker/launch/directory.h"
#include "broker/launch/disk/disk.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/local/bubblewrap.h"
#include "broker/launch/mounts/mounts.h"

/* Until the runner has gone, or the monitor says stop. */
static void wait_for_end(struct bubblewrap *box, int cpu_requests)
{
	struct pollfd fds[] = { { box->run.errors, POLLIN }, { cpu_requests, POLLIN } };

	while (box->run.errors >= 0 &&
	       launcher_wait(fds, COUNT(fds), UNLIMITED, true) == WAIT_READY) {
		if (fds[0].revents)
			program_read_errors(&box->run);
		if (fds[1].revents && cpu_take_request(cpu_requests)) {
			AUTO_FD int cgroup = cgroup_open_cpu(&box->cgroup);

			cpu_lend(cgroup);
		}
	}
}

static void run(struct launch *launch, struct error *cause)
{
	const int fds[] = { LAUNCHER_FD_STREAM, LAUNCHER_FD_STREAM, PROGRAM_ERRORS };
	AUTO_FD int cpu_requests = cpu_open_requests();
	struct bubblewrap box;

	if (mounts_check(launch, cause) < 0 || disk_provide(launch, cause) < 0)
		return;
	if (bubblewrap_prepare(&box, launch, NULL, cause) == 0) {
		launcher_launched(box.cgroup.trouble.message, "", 0);
		if (bubblewrap_start(&box, fds, COUNT(fds), cause) == 0) {
			wait_for_end(&box, cpu_requests);
			bubblewrap_end(&box, cause);
		}
	}
	bubblewrap_done(&box);
}

static json_t *describe(struct launch *launch)
{
	struct error err;

	return disk_add_mounts(launch, &err) < 0 ? NULL : bubblewrap_describe(launch, NULL);
}

/* Also whatever the launchers of other backends leave on this host. */
static int sweep(const struct launch *spec, struct error *err)
{
	int result = kept_sweep(spec, err);

	result |= directories_sweep(spec, err);
	return cgroup_sweep(spec, err) | result;
}

const struct backend_driver local_driver = { run, mounts_release, describe, sweep };
