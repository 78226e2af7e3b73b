#include "broker/launch/local/first.h"

#include <grp.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/launch/program.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/tree.h"
#include "common/base/userns.h"
#include "common/wire/image_store.h"

static _Noreturn void fail(const struct error *err)
{
	log_line("%s", err->message);
	_exit(EXIT_REFUSED);
}

/* A process that is not at the top of its mounts can make no user namespace, so the pivot waits for
 * `go`. */
static _Noreturn void run_builder(const struct first *first, int go)
{
	struct parts parts = parts_none();
	struct error err;
	int root = root_build(first->layout, first->launch, first->owners, &parts, &err);

	if (root >= 0 && first->parts >= 0 && parts_send(first->parts, &parts) < 0)
		root = error_sys(&err, "hand over its directories");

	read_full(go, &(char){ 0 }, 1);
	if (root < 0 || root_enter(root, first->layout, &err) < 0)
		fail(&err);
	_exit(0);
}

/* The kernel counts inotify instances and the like against whoever made it, which must not be root.
 */
static int make_user_namespace(const struct launch *launch)
{
	uid_t uid = (uid_t)launch->uid;

	if (geteuid() == 0 && setresuid(uid, uid, uid) < 0)
		return -1;
	return unshare(CLONE_NEWUSER);
}

static int make_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	AUTO_FD int any =
		unshare(CLONE_NEWNET) < 0 ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return any < 0 ? -1 : ioctl(any, SIOCSIFFLAGS, &loopback);
}

/* As Docker does: there is no other user here to keep from ping or a low port. */
static int open_loopback(const struct launch *launch, int proc)
{
	uintmax_t low = launch->has_writable_root ? 0 : launch->gid;
	uintmax_t high = launch->has_writable_root ? ID_BLOCK_SIZE - 1 : low;

	if (file_write_text(proc, "sys/net/ipv4/ip_unprivileged_port_start", "0") < 0)
		return -1;
	return file_write_text(proc, "sys/net/ipv4/ping_group_range", FORMAT("%ju %ju", low, high));
}

static int take_user(const struct launch *launch)
{
	bool is_root = launch->has_writable_root;
	uid_t uid = is_root ? 0 : (uid_t)launch->uid;
	gid_t gid = is_root ? 0 : (gid_t)launch->gid;

	if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0 ||
	    capabilities_hand_on(is_root ? JOBS_CAPABILITIES : 0,
				 is_root ? RUNNERS_OWN_CAPABILITIES : 0) < 0)
		return -1;
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

static int give_up_privilege(const struct first *first, int launcher, int go, int proc,
			     struct error *err)
{
	const struct launch *launch = first->launch;

	if (make_user_namespace(launch) < 0)
		return userns_explain(err);
	/* A job could have every capability in a further one. */
	if (file_write_text(proc, "sys/user/max_user_namespaces", "0") < 0 || close(go) < 0 ||
	    write_all(launcher, "", 1) < 0)
		return error_sys(err, "set up its user namespace");
	/* Within a VM, jobs and containers share a localhost. */
	if (!launch->vm.has_docker && make_network() < 0)
		return error_sys(err, "make a network namespace");
	/* The launcher has now mapped our ids. */
	if (read_full(launcher, &(char){ 0 }, 1) != 1)
		return error_sys(err, "wait for its ids");
	if (!launch->vm.has_docker && !first->payload && open_loopback(launch, proc) < 0)
		return error_sys(err, "allow ping and low ports");
	if (take_user(launch) < 0)
		return error_sys(err, "become user %ju:%ju", (uintmax_t)launch->uid,
				 (uintmax_t)launch->gid);
	/* A change of user clears this. The pipe says whether the launcher went before it was set.
	 */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    poll(&(struct pollfd){ STDERR_FILENO }, 1, 0) != 0)
		return error_sys(err, "tie it to its launcher");
	return 0;
}

/* Unlike the runner, it cannot start before it has its root. */
static void exec_payload(const struct payload *payload, const char **env)
{
	int status;

	if (wait(&status) < 0 || status != 0)
		_exit(EXIT_REFUSED);
	if (payload->file_size_max && process_lower_limit(RLIMIT_FSIZE, payload->file_size_max) < 0)
		return;
	for (size_t i = 0; i < COUNT(payload->filters); i++)
		if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, payload->filters[i]) < 0)
			return;
	execve(*payload->argv, unconst(payload->argv), unconst(env));
}

/* On a read-only mount, or a job that is its owner could write it by way of /proc. */
static int open_runner(const char *path)
{
	int runner = tree_clone(AT_FDCWD, path);

	return runner < 0 || tree_restrict(runner, "", MS_RDONLY | MS_NOSUID | MS_NODEV) < 0
		       ? -1
		       : runner;
}

static int run(const struct first *first, struct error *err)
{
	int launcher = first->launcher;
	const struct launch *launch = first->launch;
	const struct payload *payload = first->payload;
	int proc = open("/proc", O_PATH | O_CLOEXEC), go[2];
	int runner = payload ? 0 : open_runner(launch->runner_path);

	if (runner < 0)
		return root_refuse_mount(launch->runner_path, err);
	/* A runner attests its own limits, and nothing does that for another program. */
	if (cgroup_join(first->cgroup) < 0 && payload)
		return error_sys(err, "apply its limits");
	/* Root keeps its capabilities as it changes ids, so a host may forbid user namespaces to
	 * all others. */
	if (setsid() < 0 || chdir("/") < 0 || unshare(CLONE_NEWCGROUP) < 0 ||
	    sethostname(root_host_name(launch), strlen(root_host_name(launch))) < 0 ||
	    (geteuid() == 0 &&
	     (setgroups(0, NULL) < 0 || prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)) ||
	    pipe2(go, O_CLOEXEC) < 0)
		return error_sys(err, "set up its namespaces");

	pid_t builder = fork();

	if (builder < 0)
		return error_sys(err, "start to build its root");
	if (builder == 0) {
		close(go[1]);
		close(launcher);
		run_builder(first, go[0]);
	}
	if (give_up_privilege(first, launcher, go[1], proc, err) < 0)
		return -1;
	if (process_lower_limit(RLIMIT_NOFILE, launch->limits.open_files) < 0)
		return error_sys(err, "limit open files");
	if (payload)
		exec_payload(payload, first->layout->env);
	else
		execveat(runner, "",
			 unconst((const char *[]){ "runner", RUNNER_AWAITS_ROOT, NULL }),
			 unconst(first->layout->env), AT_EMPTY_PATH);
	return error_sys(err, "cannot run %s", payload ? *payload->argv : launch->runner_path);
}

void first_run(const struct first *first, const int *fds, size_t count)
{
	int given[SPAWN_FDS_MAX];
	struct error err;

	for (size_t i = 0; i < count; i++)
		given[i] = fds[i] == PROGRAM_ERRORS ? first->errors : fds[i];
	struct first moved = *first;
	int *const own[] = { &moved.launcher, &moved.parts, &moved.owners.layers,
			     &moved.owners.mounts, &moved.owners.snapshot };

	for (size_t i = 0; i < COUNT(own); i++)
		if ((given[count + i] = *own[i]) >= 0)
			*own[i] = (int)(count + i);
	if (process_prepare_child(given, count + COUNT(own)) < 0 ||
	    close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
		error_sys(&err, "start the sandbox");
	else
		run(&moved, &err);
	fail(&err);
}
