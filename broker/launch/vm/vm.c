/*
 * The vm backend. QEMU runs as the sandbox's user in a local sandbox of its own, and the guest
 * makes another local sandbox for the runner. Runs in a launcher, which does not trust the guest.
 */
#include <linux/magic.h>
#include <sys/statfs.h>

#include "broker/launch/directory.h"
#include "broker/launch/disk/ext4.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/docker/engine.h"
#include "broker/launch/local/jail.h"
#include "broker/launch/mounts/mounts.h"
#include "broker/launch/vm/contract.h"
#include "broker/launch/vm/image.h"
#include "broker/launch/vm/qemu.h"
#include "common/base/log.h"
#include "common/base/units.h"

#define BOOT_TIMEOUT_MS (2 * MINUTE_MS)
#define SAVE_TIMEOUT_MS (2 * MINUTE_MS)
#define DOCKER_TIMEOUT_MS (10 * MINUTE_MS)

/* For a guest to write out what it holds, to a kept disk or a mount. */
#define SHUTDOWN_TIMEOUT_MS (30 * SECOND_MS)

struct vm {
	struct jail jail;
	bool has_booted, has_cause;
};

static void take_console(struct vm *vm, struct slice bytes)
{
	for (size_t i = 0; i < bytes.size && !vm->has_cause; i++) {
		if (bytes.bytes[i] == CONSOLE_BOOTED && !vm->has_booted) {
			vm->has_booted = true;
			launcher_launched(vm->jail.cgroup.trouble.message, "",
					  vm->jail.cgroup.unenforced);
		}
		if (bytes.bytes[i] == CONSOLE_BOOTED || bytes.bytes[i] == CONSOLE_CAUSE)
			*vm->jail.run.tail.text = '\0';
		else if (bytes.bytes[i] == CONSOLE_ENDED)
			vm->has_cause = true;
		else if (bytes.bytes[i] != '\r')
			stderr_tail_add(&vm->jail.run.tail, (struct slice){ bytes.bytes + i, 1 });
	}
}

/* Waits for the console, up to the deadline. False once it has closed, or the monitor says stop. */
static bool read_console(struct vm *vm, uint64_t deadline_ms, bool heeds_stop)
{
	int *console = &vm->jail.run.errors;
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
		  stderr_tail_text(&vm->jail.run.tail));
	if (vm->has_cause)
		launcher_ended(&told);
	if (vm->has_booted && (*launch->workspace_id || launch->writable_mounts))
		for (uint64_t deadline_ms = now_ms() + SHUTDOWN_TIMEOUT_MS;
		     vm->jail.run.errors >= 0 && now_ms() < deadline_ms;)
			read_console(vm, deadline_ms, false);

	bool has_exited = vm->jail.run.errors < 0;

	if (vm->has_booted && !has_exited && *launch->workspace_id)
		log_line("warning: the VM of workspace %s did not shut down in time, and may have "
			 "lost its last writes",
			 launch->workspace_id);
	jail_end(&vm->jail, cause);
	if (vm->has_cause)
		*cause = told;
	else if (!vm->has_booted && !has_exited)
		error_set(cause, ERR_UNAVAILABLE,
			  "the VM did not start within %s; its console ends: %s",
			  QUANTITY(UNIT_MS, timeout_ms), stderr_tail_text(&vm->jail.run.tail));
	else if (!vm->has_booted)
		error_prefix(cause, "the VM did not start");
}

static bool is_in_memory(const char *path)
{
	struct statfs fs;

	return statfs(path, &fs) == 0 && fs.f_type == TMPFS_MAGIC;
}

/* It has no name, so its space is freed when QEMU ends, even if we are killed. */
static int open_nameless(const struct launch *launch, struct error *err)
{
	if (*launch->workspaces_dir && mkdir(launch->workspaces_dir, 0700) < 0 && errno != EEXIST)
		return error_sys(err, "make %s", launch->workspaces_dir);

	/* On a tmpfs, as /tmp often is, it would be memory that no limit counts. */
	const char *directory =
		is_in_memory(disk_dirs_parent(launch)) ? "/var/tmp" : disk_dirs_parent(launch);

	if (is_in_memory(directory))
		return error_set(err, ERR_UNAVAILABLE, "a VM's disk cannot be in memory, as %s is",
				 disk_dirs_parent(launch));

	int file = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	return file < 0 ? error_sys(err, "make a file in %s", directory) : file;
}

/* The one that the guest writes, with its whole size reserved. The host never reads it again. */
static int open_own_disk(const struct launch *launch, struct error *err)
{
	AUTO_FD int disk = -1;
	int kept_directory;

	if (!*launch->workspace_id) {
		if ((disk = open_nameless(launch, err)) < 0 ||
		    ext4_format(disk, launch->limits.disk, false, err) < 0 ||
		    ext4_reserve(disk, launch->limits.disk, err) < 0)
			return -1;
	} else if ((kept_directory = kept_open(launch, err)) < 0 ||
		   (disk = kept_open_vm_disk(kept_directory, launch->limits.disk, err)) < 0 ||
		   kept_note_made(kept_directory, -1, err) < 0) {
		return -1;
	}
	return fd_take(&disk);
}

static int copy_archive(struct engine_reply *reply, int file, uint64_t most, struct error *err)
{
	int more;

	do {
		if (write_all(file, buffer_bytes(&reply->body), buffer_size(&reply->body)) < 0)
			return error_sys(err, "keep the engine's reply");
		buffer_consume(&reply->body, buffer_size(&reply->body));
		if ((uint64_t)lseek(file, 0, SEEK_CUR) > most)
			return error_set(err, ERR_UNAVAILABLE, "the images are larger than `disk`");
		if (ext4_require_room(file, MIB, err) < 0)
			return -1;
		launcher_still_working("still copying the images to preload");
	} while ((more = engine_read(reply, err)) > 0);
	return more;
}

static int save_images(const struct engine *engine, const struct launch *launch, int file,
		       struct error *err)
{
	const struct strings images = launch->vm.preload;
	AUTO_BUFFER struct buffer path = { 0 };
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	int failed = 0;

	for (size_t i = 0; i < images.count; i++)
		failed |= buffer_printf(&path, "%snames=%s", i ? "&" : "/images/get?",
					images.items[i]);
	if (failed | buffer_append(&path, "", 1))
		return error_no_memory(err);

	const struct engine_request request = { "GET", (const char *)buffer_bytes(&path),
						.interruptible = true,
						.timeout_ms = SAVE_TIMEOUT_MS };

	if (engine_open(engine, request, &reply, err) < 0)
		return -1;
	return copy_archive(&reply, file, launch->limits.disk, err);
}

/* An archive of the images to preload, from the host's engine. */
static int open_preload(const struct launch *launch, struct error *err)
{
	AUTO_FD int file = open_nameless(launch, err);
	AUTO_ENGINE struct engine engine = { 0 };

	if (file < 0)
		return -1;
	if (engine_init(&engine, launch, err) < 0 || save_images(&engine, launch, file, err) < 0)
		return error_prefix(err, "preload");

	int read_only = open(FORMAT("/proc/self/fd/%d", file), O_RDONLY | O_CLOEXEC);

	return read_only < 0 ? error_sys(err, "preload") : read_only;
}

/* This is not left to attestation, since a kept VM's containers start before its runner. */
static int require_limits(const struct jail *jail, const struct launch *launch, struct error *err)
{
	if (!(jail->cgroup.unenforced & ~launch->vm.waived))
		return 0;
	return error_set(
		err, ERR_UNAVAILABLE,
		"this host cannot limit QEMU (%s); nothing was run. To run without the limits, do "
		"not ask for "
		"them, and in a policy list memory, swap, cpus and pids in allow_unenforced",
		*jail->cgroup.trouble.message ? jail->cgroup.trouble.message
					      : "the server has no cgroup of its own to divide");
}

static int open_files(const struct launch *launch, int fds[static QEMU_FDS], struct error *err)
{
	if ((fds[QEMU_FD_INITRD] = image_make_initrd(launch, err)) < 0 ||
	    (launch->vm.preload.count && (fds[QEMU_FD_PRELOAD] = open_preload(launch, err)) < 0))
		return -1;
	return (fds[QEMU_FD_OWN] = open_own_disk(launch, err)) < 0 ? -1 : 0;
}

static void run(struct launch *launch, struct error *cause)
{
	int fds[QEMU_FDS] = { -1, PROGRAM_ERRORS, PROGRAM_ERRORS, LAUNCHER_FD_STREAM, -1, -1, -1 };
	static struct qemu qemu;
	struct vm vm = { .jail = { &qemu.sandbox, &qemu.payload, .owners = { -1, -1, -1 } } };
	bool has_started = mounts_check(launch, cause) == 0 &&
			   qemu_plan(&qemu, launch, cause) == 0 &&
			   jail_prepare(&vm.jail, NULL, cause) == 0 &&
			   require_limits(&vm.jail, launch, cause) == 0 &&
			   open_files(launch, fds, cause) == 0 &&
			   jail_start(&vm.jail, fds, COUNT(fds), cause) == 0;

	for (size_t i = QEMU_FD_STREAM + 1; i < QEMU_FDS; i++)
		fd_close(&fds[i]);
	if (has_started && launch->vm.emulation == EMULATION_FALLBACK && !qemu.payload.device)
		launcher_progress("there is no KVM, so the VM is emulated");
	if (has_started)
		wait_for_end(&vm, launch, cause);
	jail_done(&vm.jail);
}

static json_t *describe(struct launch *launch)
{
	static struct qemu qemu;
	struct error err;

	if (qemu_plan(&qemu, launch, &err) < 0)
		return json_pack("{ss}", "refused", err.message);
	return layout_describe(&qemu.sandbox, NULL, &qemu.payload);
}

const struct backend_driver vm_driver = { run, mounts_release, describe };
