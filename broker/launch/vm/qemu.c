#include "broker/launch/vm/qemu.h"

#include <inttypes.h>
#include <linux/kvm.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <time.h>

#include "broker/launch/vm/contract.h"
#include "broker/launch/vm/image.h"
#include "common/filters/programs.h"
#include "common/wire/scratch.h"

#define QEMU_PATH "/usr/bin/qemu-system-x86_64"
#define KVM_PATH "/dev/kvm"
#define SHARE_PATH "/mnt"
#define IMAGE_PATH "/image"

/* Beside one for each CPU. Most do the work of disks and mounts. */
#define QEMU_THREADS_MAX 192

/* A panic ends QEMU, and with a known good clock the kernel spends no time on testing it. */
#define KERNEL_OPTIONS                                                                             \
	"console=ttyS0 quiet loglevel=2 panic=-1 reboot=t tsc=reliable no_timer_check "            \
	"cryptomgr.notests i8042.noaux i8042.nokbd"

/* The x86-64-v2 level. Emulated AVX is slower than none, and Intel's name would turn on KPTI. */
#define EMULATED_CPU "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand"

#define OPTION(qemu, name, ...) add(qemu, name, arena_printf(&(qemu)->arena, __VA_ARGS__))

static void add(struct qemu *qemu, const char *name, const char *value)
{
	qemu->failed |= !value || qemu->argc + 2 >= COUNT(qemu->argv);
	if (qemu->failed)
		return;
	qemu->argv[qemu->argc++] = name;
	if (*value)
		qemu->argv[qemu->argc++] = value;
}

static int check_kvm(struct error *err)
{
	AUTO_FD int kvm = open(KVM_PATH, O_RDWR | O_CLOEXEC);

	if (kvm >= 0 && ioctl(kvm, KVM_GET_API_VERSION, 0) == KVM_API_VERSION)
		return 0;
	error_sys(err, "use " KVM_PATH);
	return error_append(
		err,
		"%s. To run without it, slowly and with no promise from QEMU that the guest stays "
		"in, set `emulation: fallback` or pass --emulation fallback",
		err->errnum == EACCES ? "; join its group" : "");
}

static uint64_t ticks(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

struct instant {
	uint64_t ticks, ns;
};

/* The tightest of several readings, since any one can be interrupted. */
static struct instant read_both_clocks(void)
{
	struct instant best = { 0 };
	uint64_t least = UINT64_MAX;

	for (int i = 0; i < 16; i++) {
		struct timespec now;
		uint64_t before = ticks();

		clock_gettime(CLOCK_MONOTONIC, &now);

		uint64_t spread = ticks() - before;

		if (spread < least)
			best = (struct instant){ before + spread / 2,
						 (uint64_t)now.tv_sec * 1000000000 +
							 (uint64_t)now.tv_nsec };
		least = MIN(least, spread);
	}
	return best;
}

/* An emulated guest has the host's counter. On a busy host it fails to time that, and hangs. */
static uint64_t counter_khz(void)
{
	struct instant first = read_both_clocks();

	poll(NULL, 0, 20);

	struct instant last = read_both_clocks();

	return (uint64_t)((double)(last.ticks - first.ticks) * 1e6 /
			  (double)MAX(last.ns - first.ns, 1));
}

static void add_disk(struct qemu *qemu, const char *serial, const char *path, const char *options)
{
	/* With no format above the file, nothing in it is ever read as QEMU's own. */
	OPTION(qemu, "-blockdev", "driver=file,node-name=%s,filename=%s,locking=off,%s", serial,
	       path, options);
	OPTION(qemu, "-device", "virtio-blk-device,drive=%s,serial=%s", serial, serial);
}

static const char *pass_fd(struct qemu *qemu, int fd)
{
	OPTION(qemu, "-add-fd", "fd=%d,set=%d", fd, fd);
	return arena_printf(&qemu->arena, "/dev/fdset/%d", fd) ?: "";
}

static void add_devices(struct qemu *qemu, const struct launch *launch)
{
	add(qemu, "-serial", "stdio");
	add(qemu, "-device", "virtio-serial-device,max_ports=2");
	OPTION(qemu, "-chardev", "socket,id=stream,fd=%d", QEMU_FD_STREAM);
	add(qemu, "-device", "virtserialport,chardev=stream,nr=1");
	add_disk(qemu, DISK_ROOT, IMAGE_PATH "/root", "read-only=on");
	add_disk(qemu, DISK_OWN, pass_fd(qemu, QEMU_FD_OWN),
		 *launch->workspace_id ? "read-only=off" : "cache.no-flush=on");
	if (launch->vm.preload.count)
		add_disk(qemu, DISK_PRELOAD, pass_fd(qemu, QEMU_FD_PRELOAD), "read-only=on");
	if (!launch->mount_hosts.count)
		return;
	/* What is read-only is so to QEMU itself, whatever the guest asks of it. */
	add(qemu, "-fsdev",
	    "local,id=share,path=" SHARE_PATH ",security_model=none,multidevs=remap");
	add(qemu, "-device", "virtio-9p-device,fsdev=share,mount_tag=" SHARE_TAG);
}

static int plan_sandbox(struct qemu *qemu, const struct launch *launch, uint64_t cpus,
			struct error *err)
{
	char kernel[PATH_MAX], root[PATH_MAX];

	if (image_find(launch, "kernel", kernel, err) < 0 ||
	    image_find(launch, "root", root, err) < 0)
		return -1;
	qemu->sandbox = launch_without_mounts(launch);
	qemu->sandbox.vm.has_docker = qemu->sandbox.may_be_spare = false;
	qemu->sandbox.home = "";
	qemu->sandbox.limits = (struct limits){ .memory = vm_host_memory(&launch->limits),
						.millicpus = launch->limits.millicpus,
						.pids = QEMU_THREADS_MAX + cpus,
						.open_files = launch->limits.open_files + 256,
						.disk = SCRATCH_MIN,
						.tmp = SCRATCH_MIN,
						.shm = SCRATCH_MIN };
	for (size_t i = 0; i < launch->mount_paths.count; i++)
		launch_add_mount(&qemu->sandbox, launch->mount_hosts.items[i],
				 FORMAT(SHARE_PATH "/%zu", i), launch_mount_is_writable(launch, i));
	/* Mounted, since a file's owner could open a passed descriptor again to write it. */
	launch_add_mount(&qemu->sandbox, kernel, IMAGE_PATH "/kernel", false);
	launch_add_mount(&qemu->sandbox, root, IMAGE_PATH "/root", false);
	return 0;
}

int qemu_plan(struct qemu *qemu, const struct launch *launch, struct error *err)
{
	bool has_kvm = launch->vm.emulation != EMULATION_ALWAYS && check_kvm(err) == 0;
	/* With two emulated CPUs, QEMU 7.2 has crashed the guest's kernel. */
	uint64_t cpus = !has_kvm ? 1
				 : MIN((launch->limits.millicpus + 999) / 1000,
				       (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));

	*qemu = (struct qemu){ .payload = { qemu->argv,
					    has_kvm ? KVM_PATH : NULL,
					    { &allowlist_program, &qemu_program },
					    launch->writable_mounts ? 0 : launch->limits.disk } };
	if (!has_kvm && launch->vm.emulation == EMULATION_NEVER)
		return -1;
	if (access(QEMU_PATH, X_OK) < 0)
		return error_set(
			err, ERR_UNAVAILABLE,
			"the vm backend needs QEMU; run: sudo apt install qemu-system-x86");
	add(qemu, QEMU_PATH, "");
	add(qemu, "-nodefaults", "");
	add(qemu, "-no-user-config", "");
	add(qemu, "-no-reboot", "");
	add(qemu, "-display", "none");
	add(qemu, "-nic", "none");
	add(qemu, "-sandbox",
	    "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
	add(qemu, "-machine", "microvm,rtc=on");
	add(qemu, "-accel", has_kvm ? "kvm" : "tcg,tb-size=128");
	/* A guest has no need to run VMs, and the code for it is where KVM has been weakest. */
	add(qemu, "-cpu", has_kvm ? "host,-vmx,-svm" : EMULATED_CPU);
	OPTION(qemu, "-smp", "%" PRIu64, cpus);
	OPTION(qemu, "-m", "%" PRIu64 "M", vm_guest_memory(&launch->limits) / MIB);
	add(qemu, "-kernel", IMAGE_PATH "/kernel");
	OPTION(qemu, "-initrd", "/proc/self/fd/%d", QEMU_FD_INITRD);
	OPTION(qemu, "-append", KERNEL_OPTIONS " tsc_early_khz=%" PRIu64,
	       has_kvm ? 0 : counter_khz());
	add_devices(qemu, launch);
	return qemu->failed ? error_no_memory(err) : plan_sandbox(qemu, launch, cpus, err);
}
