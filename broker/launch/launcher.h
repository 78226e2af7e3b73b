/*
 * A launcher is a child of the broker, one for each sandbox, in plain blocking code so
 * that the broker's loop never waits on an engine. It starts the runner, joins it to the stream,
 * and removes the sandbox when the runner ends or the broker says stop. The broker's death says
 * stop too, and the launcher outlives it to clean up.
 */
#pragma once

#include "common/base/json.h"
#include "common/wire/limits.h"

struct backend_driver {
	/* Returns when nothing of the sandbox is left, with why it ended or never began. */
	void (*run)(struct launch *launch, struct error *cause);
	/* Lets go of the host's files, after the cause has been reported. May be NULL. */
	void (*release)(const struct launch *launch);
	/* The settings that run() would use, for --dry-run. NULL where there are none. */
	json_t *(*describe)(struct launch *launch);
	/*
	 * Removes what dead launchers made. `place` has only a backend, a socket, an id and what is
	 * the server's.
	 */
	int (*sweep)(const struct launch *place, struct error *err);
};

extern const struct backend_driver docker_driver, local_driver, vm_driver, kubernetes_driver,
	container_driver, ssh_driver;

int launcher_main(const struct backend_driver *driver, bool is_sweeper, struct error *err);

/* How often a long step reports progress, which renews the broker's patience. */
#define REPORT_INTERVAL_MS (30 * SECOND_MS)

/* For drivers. A pull's progress, or a leftover that has been removed. */
void launcher_progress(const char *text);

/* For drivers, just before the runner starts. */
void launcher_launched(const char *limit_hint, const char *image_id, uint64_t unenforced);

/* For drivers. Waits up to this long for the broker to say so. */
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

void stderr_tail_add(struct stderr_tail *words, struct slice bytes);
/* Adds what a pipe holds now. */
void stderr_tail_read(struct stderr_tail *words, int fd);
const char *stderr_tail_text(struct stderr_tail *words);

/* For drivers. Lets go of the stream, so that the broker sees the runner's end as it happens. */
void launcher_release_stream(void);

/* For drivers. Starts a program from the server's PATH, which ends if the launcher is killed. */
pid_t launcher_spawn(const char *const *argv, int stream, int errors);

/* `status` is as a shell gives it, or -1 if unknown. */
void launcher_explain_end(const struct launch *launch, int status, bool saw_oom,
			  struct stderr_tail *words, struct error *cause);

static inline bool launch_mount_is_writable(const struct launch *launch, size_t index)
{
	return launch->writable_mounts >> index & 1;
}

/* For /dev/pts. All sandboxes draw on the host's kernel.pty.max. */
#define TERMINAL_OPTIONS "newinstance,ptmxmode=0666,mode=620,max=256"

/* The scratch mounts, less any that a profile's mount replaces. Returns how many. */
#define SCRATCH_MOUNTS 3

struct scratch_mount {
	const char *path;
	uint64_t bytes;
	unsigned mode;
};

size_t launch_scratch_mounts(const struct launch *launch,
			     struct scratch_mount mounts[static SCRATCH_MOUNTS]);
