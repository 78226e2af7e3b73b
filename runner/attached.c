#include "runner/attached.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/wire/message.h"
#include "runner/jobs/marker.h"

#define END_JOBS_TIMEOUT_MS (3 * SECOND_MS)

bool runner_is_attached;

int attached_remove_file(const char *path)
{
	return after_prefix(basename(path), ATTACHED_PREFIX) ? unlink(path) : -1;
}

int attached_start(const char *path, struct error *err)
{
	runner_is_attached = true;
	/* At once, so that no crash can leave it behind. If this fails, the launcher removes it. */
	attached_remove_file(path);
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || prctl(PR_SET_NAME, "cordon-runner") < 0 ||
	    write_all(STDOUT_FILENO, ATTACHED_GREETING, strlen(ATTACHED_GREETING)) < 0)
		return error_sys(err, "start");
	return 0;
}

void attached_end_jobs(void)
{
	uint64_t deadline_ms = now_ms() + END_JOBS_TIMEOUT_MS;

	for (uint64_t starter = 0; starter < STARTERS_MAX; starter++)
		marker_revoke(starter);
	while (marker_kill_revoked() && now_ms() < deadline_ms) {
		poll(NULL, 0, 1);
		while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
			;
	}
}
