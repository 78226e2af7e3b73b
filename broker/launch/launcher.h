/*
 * A launcher is a child of the monitor, one for each sandbox, in plain blocking code so that no
 * loop waits on an engine. It starts the runner, joins it to the stream, and removes the sandbox
 * when the runner ends or the monitor says stop. The monitor's death says stop too, and the
 * launcher outlives it to clean up.
 */
#pragma once

#include <poll.h>

#include "broker/launch/json.h"
#include "common/base/capabilities.h"
#include "common/wire/channel.h"
#include "common/wire/directories.h"
#include "common/wire/limits.h"
#include "common/wire/scratch.h"
#include "common/wire/state_dir.h"

struct backend_driver {
	/* Returns when nothing of the sandbox is left, with why it ended or never began. */
	void (*run)(struct launch *launch, struct error *cause);
	/* Lets go of the host's files, after the cause has been reported. May be NULL. */
	void (*release)(const struct launch *launch);
	/* The settings that run() would use, for --dry-run. NULL where there are none. */
	json_t *(*describe)(struct launch *launch);
	/*
	 * Removes what dead launchers made. `spec` has only a backend, a socket, an id and what is
	 * the server's.
	 */
	int (*sweep)(const struct launch *spec, struct error *err);
	/* Makes or reads a snapshot, for any backend. `spec` has only an id, `state_dir` and
	 * `copy`. */
	void (*copy)(const struct launch *spec);
};

extern const struct backend_driver docker_driver, local_driver, vm_driver, kubernetes_driver,
	container_driver, ssh_driver;

/* `mode` is --launch, --sweep or --copy. */
void launcher_main(const struct backend_driver *driver, struct launch *spec, const char *mode);

/* cordon-SERVER-ID, by which a sweep knows what a launcher has made. */
#define LAUNCH_NAME(launch) FORMAT("cordon-%s-%s", (launch)->server_id, (launch)->id)

#define SNAPSHOTS_PATH(launch) FORMAT("%s/" SNAPSHOTS_DIR, (launch)->state_dir)

/* Whether the text is a sandbox's id, and no launcher holds it. */
bool lock_is_free(const char *id);

/* The same for a name of the form cordon-SERVER-ID, or that and a dot and more. */
bool lock_is_free_for_name(const char *name, const char *server_id);

/* For drivers. A pull's progress, or a leftover that has been removed. */
void launcher_progress(const char *text);

/*
 * For a long step to call often, or the core's timeout would end the launch. Reports the text if
 * a report is due, and returns whether it was.
 */
bool launcher_still_working(const char *text);

/* For drivers, just before the runner starts. */
void launcher_launched(const char *limit_hint, const char *image_id, uint64_t unenforced);

enum wait_result {
	WAIT_READY,
	WAIT_TIMED_OUT,
	WAIT_STOPPED,   /* by the monitor */
	WAIT_ENDED,     /* what was waited on has closed */
	WAIT_OVERFLOWED /* it has sent too much */
};

#define WAIT_FDS_MAX 5

/* poll(), beside the control channel if `heeds_stop`. Gives one of the first three. */
enum wait_result launcher_wait(struct pollfd *fds, size_t count, uint64_t deadline_ms,
			       bool heeds_stop);

/* Fills in the error for a launch that the monitor has stopped. Returns -1. */
int launcher_stopped(struct error *err);

/* Gives up every other capability. For root it is for good, and for all that it starts. */
int launcher_keep_capabilities(uint64_t kept, struct error *err);

/* Keeps only what it takes to end a sandbox on this host, and to remove its files and disks. */
int launcher_drop_for_cleanup(const struct launch *launch, struct error *err);

/* For drivers. Waits up to this long for the monitor to say so. */
bool launcher_is_told_to_stop(int timeout_ms);

/* For drivers, if `may_be_spare`. */
void launcher_outdated(void);

/* For drivers, before a removal that may be slow, so that no caller waits for it. */
void launcher_ended(const struct error *cause);

/* For drivers. Something could not be removed, and needs a sweep. */
void launcher_left_behind(const char *what, const char *why);

/* For drivers. The end of what the runner, or whatever started it, wrote to standard error. */
struct stderr_tail {
	char text[400];
};

void stderr_tail_add(struct stderr_tail *tail, struct slice bytes);
const char *stderr_tail_text(struct stderr_tail *tail);

/* For drivers. Lets go of the stream, so that the core sees the runner's end as it happens. */
void launcher_release_stream(void);

/* `status` is as a shell gives it, or -1 if unknown. */
void launcher_explain_end(const struct launch *launch, int status, bool saw_oom,
			  struct stderr_tail *tail, struct error *cause);

static inline bool launch_mount_is_writable(const struct launch *launch, size_t index)
{
	return launch->writable_mounts >> index & 1;
}

/* A copy to add other mounts to. Their memory is static, so a process can make only one. */
struct launch launch_without_mounts(const struct launch *launch);
void launch_add_mount(struct launch *launch, const char *host, const char *path, bool is_writable);

/*
 * Where the runner is mounted in a container. An engine follows the image's links, and a link can
 * lead one way for the mount and another for the exec, to a program of the image's own. No image
 * has a link at a name that it could not guess. So it is new each time, and not the sandbox's id,
 * which its tenant can see before the pull.
 */
int launcher_choose_runner_mount(char directory[static PATH_MAX], char runner[static PATH_MAX]);

/* For /dev/pts. All sandboxes draw on the host's kernel.pty.max. */
#define TERMINAL_OPTIONS "newinstance,ptmxmode=0666,mode=620,max=256"

/* For an engine: a tmpfs for /dev/shm, and one for each directory. Returns how many. */
#define SCRATCH_MOUNTS (DIRECTORIES_MAX + 1)

struct scratch_mount {
	const char *path;
	uint64_t bytes;
	unsigned mode;
};

size_t launch_scratch_mounts(const struct launch *launch,
			     struct scratch_mount mounts[static SCRATCH_MOUNTS]);

/* An image's VOLUMEs as more of those, less any that is mounted already. Returns how many, or -1.
 */
ssize_t launch_volumes(const struct launch *launch, json_t *declared, struct arena *arena,
		       struct scratch_mount volumes[static VOLUMES_MAX], struct error *err);

/* Whether its kept workspace also has the changes to its root. */
static inline bool launch_keeps_root(const struct launch *launch)
{
	return launch->has_writable_root && *launch->workspace_id;
}
