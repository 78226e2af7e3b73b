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
#include "common/wire/journal.h"

#define OPEN_FILES_MAX (1 << 20)

/* The host's spec, in the guest's terms. */
static struct launch translate(const struct launch *spec)
{
	const struct directories directories = directories_of_launch(spec);
	struct launch launch = launch_without_mounts(spec);

	launch.backend = BACKEND_LOCAL;
	launch.runner_path = "/run" GUEST_RUNNER;
	launch.cgroup_parent = GUEST_CGROUPS;
	launch.workspace_id = launch.workspaces_dir = "";
	launch.limits.on_disk = 0;
	for (size_t i = 0; i < directories.count; i++)
		if (directories.items[i].space == SPACE_DISK)
			launch_add_mount(&launch,
					 FORMAT(GUEST_SPACE "/%s", directories.items[i].name),
					 directories.items[i].path, true);
	for (size_t i = 0; i < spec->mount_paths.count; i++)
		launch_add_mount(&launch, FORMAT(GUEST_SHARE "/%zu", i), spec->mount_paths.items[i],
				 launch_mount_is_writable(spec, i));
	return launch;
}

static _Noreturn void become_launcher(struct launch *launch, int control, int stream)
{
	const int fds[] = { -1,      STDERR_FILENO, STDERR_FILENO,
			    control, stream,        memfd_create("locks", 0) };

	if (process_prepare_child(fds, COUNT(fds)) < 0 || process_init() < 0)
		_exit(EXIT_REFUSED);
	launcher_main(&local_driver, launch, "--launch");
	_exit(0);
}

/* Returns when the sandbox has ended. */
static int run_sandbox(struct launch *launch, struct error *cause)
{
	AUTO_FD int stream = boot_open_stream(cause);
	struct msg msg;
	struct channel control;
	int ours, theirs, received;

	if (stream < 0 || (ours = process_socket_pair(SOCK_STREAM, &theirs, cause)) < 0)
		return -1;
	if (fork() == 0)
		become_launcher(launch, theirs, stream);
	close(theirs);
	/* From here the kernel reaps the orphans that PID 1 is given. */
	signal(SIGCHLD, SIG_IGN);
	channel_init(&control, ours, ours, FRAME_MAX);
	if (write_all(ours, LAUNCHER_GO.bytes, LAUNCHER_GO.size) < 0)
		return error_sys(cause, "start the guest's launcher");
	do {
		while ((received = channel_receive(&control, &msg, cause)) > 0) {
			if (msg.type == MSG_ERROR)
				return error_set(cause, ERR_UNAVAILABLE, "%s", msg.error.message);
			if (msg.type == MSG_LAUNCHED)
				dprintf(STDOUT_FILENO, "%c", CONSOLE_BOOTED);
		}
	} while (received == 0 && channel_fill(&control, cause) >= 0);
	return error_set(cause, ERR_UNAVAILABLE, "the guest's launcher died");
}

static int run(struct error *cause)
{
	const struct rlimit files = { OPEN_FILES_MAX, OPEN_FILES_MAX };
	AUTO_FD int file = open(GUEST_SPEC, O_RDONLY | O_CLOEXEC);
	AUTO_ARENA struct arena arena = { 0 };
	struct msg spec;

	if (journal_expect(file, &(uint64_t){ 0 }, MSG_LAUNCH, &arena, &spec, cause) < 0 ||
	    boot(&spec.launch, cause) < 0)
		return -1;
	setrlimit(RLIMIT_NOFILE, &files);

	struct launch launch = translate(&spec.launch);

	if (launch.vm.has_docker) {
		if (daemon_start(&launch, cause) < 0)
			return -1;
		launch_add_mount(&launch, GUEST_DOCKER_SOCKET, SANDBOX_DOCKER_SOCKET, true);
		launch_add_mount(&launch, GUEST_DOCKER_CONFIG, SANDBOX_DOCKER_CONFIG, true);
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
