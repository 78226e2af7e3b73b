#include "broker/launch/local/jail.h"

#include <linux/sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "broker/launch/local/first.h"
#include "broker/launch/local/ids.h"
#include "common/base/process.h"
#include "common/base/userns.h"

int jail_prepare(struct jail *jail, const json_t *image, struct error *err)
{
	cgroup_create(&jail->cgroup, jail->launch);
	return layout_build(&jail->layout, jail->launch, image, &jail->cgroup, jail->payload, err);
}

/* Born in its cgroup where that can be, since moving there takes a global lock for milliseconds. */
static pid_t clone_first(const struct jail *jail)
{
	AUTO_FD int cgroup = jail->cgroup.is_v2 ? cgroup_open_cpu(&jail->cgroup) : -1;
	struct clone_args args = { .flags = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC |
					    CLONE_NEWUTS | (cgroup < 0 ? 0 : CLONE_INTO_CGROUP),
				   .exit_signal = SIGCHLD,
				   .cgroup = (unsigned)MAX(cgroup, 0) };

	return (pid_t)syscall(SYS_clone3, &args, sizeof(args));
}

/* If it ends instead of asking, it has said why. */
static int map_ids(const struct jail *jail, int first, struct error *err)
{
	const struct launch *launch = jail->launch;

	if (launcher_wait(&(struct pollfd){ first, POLLIN }, 1, UNLIMITED, true) != WAIT_READY)
		return launcher_stopped(err);
	if (read_full(first, &(char){ 0 }, 1) == 1 &&
	    (userns_map(jail->run.pid, ID_MAP(launch, launch->uid), ID_MAP(launch, launch->gid)) <
		     0 ||
	     write_all(first, "", 1) < 0))
		return userns_explain(err);
	return 0;
}

int jail_start(struct jail *jail, const int *fds, size_t count, struct error *err)
{
	const struct launch *launch = jail->launch;
	AUTO_FD int far_end = -1;
	AUTO_FD int first = process_socket_pair(SOCK_STREAM, &far_end, err);
	AUTO_FD int far_parts = -1;
	AUTO_FD int parts =
		jail->holds_parts ? process_socket_pair(SOCK_SEQPACKET, &far_parts, err) : -1;
	int errors[2];

	/* An ordinary user needs one to mount in. */
	if (geteuid() != 0 && userns_enter_own() < 0)
		return userns_explain(err);
	if (first < 0 || (jail->holds_parts && parts < 0) || pipe2(errors, O_CLOEXEC) < 0)
		return error_sys(err, "start the sandbox");
	jail->run = (struct program){
		.pid = clone_first(jail), .socket = -1, .errors = errors[0], .status = -1
	};
	if (jail->run.pid == 0)
		first_run(&(struct first){ launch, jail->owners, &jail->layout, &jail->cgroup,
					   jail->payload, errors[1], far_parts, far_end },
			  fds, count);
	fd_close(&errors[1]);
	fd_close(&far_end);
	fd_close(&far_parts);
	if (jail->run.pid < 0) {
		error_sys(err, "make the sandbox's namespaces");
		return err->errnum == EPERM || err->errnum == ENOSYS
			       ? error_append(err, "; a container usually forbids that")
			       : -1;
	}
	launcher_release_stream();
	if (map_ids(jail, first, err) < 0 || launcher_drop_for_cleanup(launch, err) < 0)
		return -1;
	return parts < 0 ? 0 : parts_hold(parts, launch, jail->image_record, err);
}

/* After this nothing of it runs, since PID 1 is reaped last of its namespace. */
static void reap(struct jail *jail)
{
	/* No job has the pipe, so it closes when the first process has gone. */
	program_reap(&jail->run, jail->run.errors >= 0 ? SIGKILL : 0);
	parts_release();
}

void jail_end(struct jail *jail, struct error *cause)
{
	reap(jail);
	launcher_explain_end(jail->launch, jail->run.status, cgroup_saw_oom(&jail->cgroup),
			     &jail->run.tail, cause);
}

void jail_done(struct jail *jail)
{
	reap(jail);
	program_done(&jail->run);
	arena_done(&jail->layout.arena);
	cgroup_remove(&jail->cgroup);
}
