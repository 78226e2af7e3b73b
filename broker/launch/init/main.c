/*
 * cordon-init: PID 1 of a VM. It boots the guest, and then stands in for the monitor to an ordinary
 * launcher, which makes a local sandbox and joins its runner to the host's stream.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <termios.h>

#include "broker/launch/init/boot.h"
#include "broker/launch/init/daemon.h"
#include "broker/launch/launcher.h"
#include "broker/launch/vm/contract.h"
#include "common/base/log.h"
#include "common/base/process.h"

#define OPEN_FILES_MAX (1 << 20)

/* Blocks until a whole message has come. */
static int receive(struct channel *channel, struct msg *msg, struct error *err)
{
	int received;

	while ((received = channel_receive(channel, msg, err)) == 0)
		if (channel_fill(channel, err) < 0)
			return -1;
	return received < 0 ? -1 : 0;
}

static void add_mount(struct launch *launch, const char *source, const char *path, bool is_writable)
{
	launch->writable_mounts |= (uint64_t)is_writable << launch->mount_paths.count;
	launch->mount_hosts.items[launch->mount_hosts.count++] = source;
	launch->mount_paths.items[launch->mount_paths.count++] = path;
}

/* The host's spec, in the guest's terms. */
static struct launch translate(const struct launch *spec)
{
	static const char *sources[MOUNTS_MAX], *paths[MOUNTS_MAX];
	static char shared[MOUNTS_MAX][sizeof(GUEST_SHARE "/99")];
	struct launch launch = *spec;

	launch.backend = BACKEND_LOCAL;
	launch.runner_path = "/run" GUEST_RUNNER;
	launch.cgroup_parent = GUEST_CGROUPS;
	launch.workspace_id = "";
	launch.limits.on_disk = launch.writable_mounts = 0;
	launch.mount_hosts = (struct strings){ sources, 0 };
	launch.mount_paths = (struct strings){ paths, 0 };
	if (!strings_contain(spec->mount_paths, SANDBOX_WORKSPACE))
		add_mount(&launch, GUEST_WORKSPACE, SANDBOX_WORKSPACE, true);
	for (size_t i = 0; i < spec->mount_paths.count; i++) {
		snprintf(shared[i], sizeof(shared[i]), GUEST_SHARE "/%zu", i);
		add_mount(&launch, shared[i], spec->mount_paths.items[i],
			  launch_mount_is_writable(spec, i));
	}
	return launch;
}

static _Noreturn void become_launcher(struct launch *launch, int control, int stream)
{
	const int fds[] = { -1,      STDERR_FILENO, STDERR_FILENO,
			    control, stream,        memfd_create("locks", 0) };

	if (process_prepare_child(fds, COUNT(fds)) < 0 || process_init() < 0)
		_exit(EXIT_REFUSED);
	launcher_main(&local_driver, launch, false);
	_exit(0);
}

/* Returns when the sandbox has ended. */
static int run_sandbox(struct launch *launch, struct error *cause)
{
	AUTO_FD int stream = boot_open_stream(cause);
	struct msg msg;
	struct channel control;
	int ends[2];

	if (stream < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(cause, "start the guest's launcher");
	if (fork() == 0)
		become_launcher(launch, ends[1], stream);
	close(ends[1]);
	/* From here the kernel reaps the orphans that PID 1 is given. */
	signal(SIGCHLD, SIG_IGN);
	channel_init(&control, ends[0], ends[0], FRAME_MAX);
	if (write_all(ends[0], LAUNCHER_GO.bytes, LAUNCHER_GO.size) < 0)
		return error_sys(cause, "start the guest's launcher");
	while (receive(&control, &msg, cause) == 0) {
		if (msg.type == MSG_ERROR)
			return error_set(cause, ERR_UNAVAILABLE, "%s", msg.error.message);
		if (msg.type == MSG_LAUNCHED)
			dprintf(STDOUT_FILENO, "%c", CONSOLE_BOOTED);
	}
	return error_set(cause, ERR_UNAVAILABLE, "the guest's launcher died");
}

static int run(struct error *cause)
{
	const struct rlimit files = { OPEN_FILES_MAX, OPEN_FILES_MAX };
	struct channel specs;
	struct msg spec;

	channel_init(&specs, open(GUEST_SPEC, O_RDONLY | O_CLOEXEC), -1, 0);
	if (receive(&specs, &spec, cause) < 0 || boot(&spec.launch, cause) < 0)
		return -1;
	setrlimit(RLIMIT_NOFILE, &files);

	struct launch launch = translate(&spec.launch);

	if (launch.vm.has_docker) {
		if (daemon_start(&launch, cause) < 0)
			return -1;
		add_mount(&launch, GUEST_DOCKER_SOCKET, SANDBOX_DOCKER_SOCKET, true);
		add_mount(&launch, GUEST_DOCKER_CONFIG, SANDBOX_DOCKER_CONFIG, true);
	}
	return run_sandbox(&launch, cause);
}

int main(void)
{
	struct error cause;

	if (getpid() != 1) {
		log_line("cordon-init is started by Cordon inside a VM; see `cordon --help`");
		return EXIT_REFUSED;
	}
	run(&cause);
	dprintf(STDOUT_FILENO, "%c%s%c", CONSOLE_CAUSE, cause.message, CONSOLE_ENDED);
	tcdrain(STDOUT_FILENO);

	/* The host waits for this only if something is to last. */
	sync();
	daemon_stop();
	kill(-1, SIGKILL);
	sync();
	mount(NULL, GUEST_DISK, NULL, MS_REMOUNT | MS_RDONLY, NULL);
	/* QEMU takes a restart for the end. */
	return reboot(RB_AUTOBOOT);
}
