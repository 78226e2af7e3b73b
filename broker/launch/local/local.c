/* The local backend: bubblewrap over the host's /usr. Runs in a launcher. */
#include <poll.h>

#include "broker/launch/cpu.h"
#include "broker/launch/directory.h"
#include "broker/launch/disk/disk.h"
#include "broker/launch/disk/erase.h"
#include "broker/launch/local/bubblewrap.h"
#include "broker/launch/mounts/mounts.h"

/* No job has the pipe, so it closes when bubblewrap and the runner have both gone. */
static bool wait_for_end(int errors, struct stderr_tail *words)
{
	for (;;) {
		struct pollfd fds[] = { { .fd = errors, .events = POLLIN },
					{ .fd = LAUNCHER_FD_CONTROL, .events = POLLIN },
					{ .fd = cpu_requests(), .events = POLLIN } };
		uint8_t bytes[1024];

		if ((poll(fds, COUNT(fds), -1) < 0 && errno != EINTR) || fds[1].revents)
			return false;
		if (fds[2].revents)
			cpu_lend();
		if (!fds[0].revents)
			continue;

		ssize_t got = read(errors, bytes, sizeof(bytes));

		if (got <= 0)
			return true;
		stderr_tail_add(words, (struct slice){ bytes, (size_t)got });
	}
}

static int open_cpu_cgroup(void *context)
{
	const struct cgroup *cgroup = context;

	for (size_t i = 0; i < cgroup->count; i++)
		if (cgroup->is_v2 || streq(cgroup->dirs[i].inside, CGROUP_ROOT "/cpu"))
			return open(cgroup->dirs[i].host, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return -1;
}

static void run(struct launch *launch, struct error *cause)
{
	int fds[] = { LAUNCHER_FD_STREAM, LAUNCHER_FD_STREAM, BUBBLEWRAP_ERRORS };
	struct bubblewrap box;

	if (mounts_check(launch, cause) < 0 || disk_provide(launch, cause) < 0)
		return;
	if (bubblewrap_prepare(&box, launch, NULL, cause) == 0) {
		cpu_offer(open_cpu_cgroup, &box.cgroup);
		launcher_launched(box.trouble.message, "", 0);
		if (bubblewrap_start(&box, fds, COUNT(fds), cause) == 0)
			bubblewrap_end(&box, !wait_for_end(box.errors, &box.words), cause);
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
	int erased = erase_sweep(spec, err);

	directories_sweep(spec);
	return cgroup_sweep(spec, err) | erased;
}

const struct backend_driver local_driver = { run, mounts_release, describe, sweep };
