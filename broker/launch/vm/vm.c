/*
 * The vm backend. QEMU runs as the sandbox's user in a local sandbox of its own, and the guest
 * makes another local sandbox for the runner. Runs in a launcher, which does not trust the guest.
 */
#include <sys/mman.h>

#include "broker/launch/local/bubblewrap.h"
#include "broker/launch/mounts/mounts.h"
#include "broker/launch/vm/contract.h"
#include "broker/launch/vm/disks.h"
#include "broker/launch/vm/image.h"
#include "broker/launch/vm/qemu.h"
#include "common/base/log.h"
#include "common/base/units.h"
#include "common/filters/programs.h"

#define BOOT_TIMEOUT_MS (2 * MINUTE_MS)
#define DOCKER_TIMEOUT_MS (10 * MINUTE_MS)

/* For a guest to write out what it holds, to a kept disk or a mount. */
#define SHUTDOWN_TIMEOUT_MS (30 * SECOND_MS)

struct vm {
	struct bubblewrap box;
	bool has_booted, has_cause;
};

static void take_console(struct vm *vm, struct slice bytes)
{
	for (size_t i = 0; i < bytes.size && !vm->has_cause; i++) {
		if (bytes.bytes[i] == CONSOLE_BOOTED && !vm->has_booted) {
			vm->has_booted = true;
			launcher_launched(vm->box.cgroup.trouble.message, "",
					  vm->box.cgroup.unenforced);
		}
		if (bytes.bytes[i] == CONSOLE_BOOTED || bytes.bytes[i] == CONSOLE_CAUSE)
			*vm->box.run.tail.text = '\0';
		else if (bytes.bytes[i] == CONSOLE_ENDED)
			vm->has_cause = true;
		else if (bytes.bytes[i] != '\r')
			stderr_tail_add(&vm->box.run.tail, (struct slice){ bytes.bytes + i, 1 });
	}
}

/* Waits for the console, up to the deadline. False once it has closed, or the broker says stop. */
static bool read_console(struct vm *vm, uint64_t deadline_ms, bool heeds_stop)
{
	int *console = &vm->box.run.errors;
	enum wait_result result =
		launcher_wait(&(struct pollfd){ *console, POLLIN }, 1, deadline_ms, heeds_stop);
	uint8_t bytes[1024];

	if (result != WAIT_READY)
		return result == WAIT_TIMED_OUT;

	ssize_t got = read(*console, bytes, sizeof(bytes));

	if (got <= 0)
		fd_close(console);
	take_console(vm, (struct slice){ bytes, (size_t)MAX(got, 0) });
	return got > 0;
}

/* Until the guest has ended, is late or must stop. */
static void follow(struct vm *vm, uint64_t boot_timeout_ms)
{
	uint64_t late_ms = now_ms() + boot_timeout_ms;

	while (!vm->has_cause && (vm->has_booted || now_ms() < late_ms) &&
	       read_console(vm, vm->has_booted ? UNLIMITED : now_ms() + SECOND_MS, true))
		if (!vm->has_booted)
			launcher_still_working("the VM is still starting");
}

static void wait_for_end(struct vm *vm, const struct launch *launch, struct error *cause)
{
	uint64_t timeout_ms = launch->vm.has_docker ? DOCKER_TIMEOUT_MS : BOOT_TIMEOUT_MS;

	follow(vm, timeout_ms);

	struct error told;

	error_set(&told, ERR_UNAVAILABLE, "%s%s", vm->has_booted ? "" : "the VM did not start: ",
		  stderr_tail_text(&vm->box.run.tail));
	if (vm->has_cause)
		launcher_ended(&told);
	if (vm->has_booted && (*launch->workspace_id || launch->writable_mounts))
		for (uint64_t deadline_ms = now_ms() + SHUTDOWN_TIMEOUT_MS;
		     vm->box.run.errors >= 0 && now_ms() < deadline_ms;)
			read_console(vm, deadline_ms, false);

	bool has_exited = vm->box.run.errors < 0;

	if (vm->has_booted && !has_exited && *launch->workspace_id)
		log_line("warning: the VM of workspace %s did not shut down in time, and may have "
			 "lost its last writes",
			 launch->workspace_id);
	bubblewrap_end(&vm->box, cause);
	if (vm->has_cause)
		*cause = told;
	else if (!vm->has_booted && !has_exited)
		error_set(cause, ERR_UNAVAILABLE,
			  "the VM did not start within %s; its console ends: %s",
			  QUANTITY(UNIT_MS, timeout_ms), stderr_tail_text(&vm->box.run.tail));
	else if (!vm->has_booted)
		error_prefix(cause, "the VM did not start");
}

static int open_filter(const struct sock_fprog *program, struct error *err)
{
	AUTO_FD int file = memfd_create("filter", MFD_CLOEXEC);

	if (file < 0 ||
	    write_all(file, program->filter, program->len * sizeof(*program->filter)) < 0 ||
	    lseek(file, 0, SEEK_SET) < 0)
		return error_sys(err, "write QEMU's filter");
	return fd_take(&file);
}

/* This is not left to attestation, since a kept VM's containers start before its runner. */
static int require_limits(const struct bubblewrap *box, const struct launch *launch,
			  struct error *err)
{
	if (!(box->cgroup.unenforced & ~launch->vm.waived))
		return 0;
	return error_set(
		err, ERR_UNAVAILABLE,
		"this host cannot limit QEMU (%s); nothing was run. To run without the limits, do "
		"not ask for "
		"them, and in a policy list memory, swap, cpus and pids in allow_unenforced",
		*box->cgroup.trouble.message ? box->cgroup.trouble.message
					     : "the server has no cgroup of its own to divide");
}

static int open_files(const struct launch *launch, int fds[static QEMU_FDS], struct error *err)
{
	if ((fds[QEMU_FD_ALLOWLIST] = open_filter(&allowlist_program, err)) < 0 ||
	    (fds[QEMU_FD_FILTER] = open_filter(&qemu_program, err)) < 0 ||
	    (fds[QEMU_FD_INITRD] = image_make_initrd(launch, err)) < 0 ||
	    (launch->vm.preload.count &&
	     (fds[QEMU_FD_PRELOAD] = disks_open_preload(launch, err)) < 0))
		return -1;
	return (fds[QEMU_FD_OWN] = disks_open_own(launch, err)) < 0 ? -1 : 0;
}

static void run(struct launch *launch, struct error *cause)
{
	int fds[QEMU_FDS] = {
		-1, PROGRAM_ERRORS, PROGRAM_ERRORS, LAUNCHER_FD_STREAM, -1, -1, -1, -1, -1
	};
	struct vm vm = { 0 };
	struct qemu qemu = { 0 };
	bool has_started = mounts_check(launch, cause) == 0 &&
			   qemu_plan(&qemu, launch, cause) == 0 &&
			   bubblewrap_prepare(&vm.box, &qemu.sandbox, &qemu.payload, cause) == 0 &&
			   require_limits(&vm.box, launch, cause) == 0 &&
			   open_files(launch, fds, cause) == 0 &&
			   bubblewrap_start(&vm.box, fds, COUNT(fds), cause) == 0;

	for (size_t i = QEMU_FD_STREAM + 1; i < QEMU_FDS; i++)
		fd_close(&fds[i]);
	if (has_started && launch->vm.emulation == EMULATION_FALLBACK && !qemu.payload.device)
		launcher_progress("there is no KVM, so the VM is emulated");
	if (has_started)
		wait_for_end(&vm, launch, cause);
	bubblewrap_done(&vm.box);
	arena_done(&qemu.arena);
}

static json_t *describe(struct launch *launch)
{
	struct qemu qemu;
	struct error err;
	json_t *settings = qemu_plan(&qemu, launch, &err) < 0
				   ? json_pack("{ss}", "refused", err.message)
				   : bubblewrap_describe(&qemu.sandbox, &qemu.payload);

	arena_done(&qemu.arena);
	return settings;
}

const struct backend_driver vm_driver = { run, mounts_release, describe };
