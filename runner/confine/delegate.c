#include "runner/confine/delegate.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/process.h"
#include "runner/attached.h"
#include "runner/confine/listeners.h"

static uint64_t on_disk;
static struct strings writable_mounts;
static bool has_own_kernel;

static void flush_disk(const char *path)
{
	AUTO_FD int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	syncfs(root);
}

/* In a child, since a disk can take long. If the fork fails, the runner does it itself. */
static void answer_sync(int listener, const struct seccomp_notif *call)
{
	if (has_own_kernel || (!on_disk && !writable_mounts.count)) {
		listeners_reply(listener, call, 0,
				has_own_kernel ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0);
		return;
	}

	pid_t child = fork();

	if (child > 0)
		return;
	/* The child must not keep the jobs' pipes open. */
	if (child == 0 && process_prepare_plain_child(&listener, 1) == 0)
		listener = 0;
	flush_disk(SANDBOX_WORKSPACE);
	flush_disk(SANDBOX_TMP);
	for (size_t i = 0; i < writable_mounts.count; i++)
		flush_disk(writable_mounts.items[i]);
	listeners_reply(listener, call, 0, 0);
	if (child == 0)
		_exit(0);
}

static int read_path(uint32_t pid, uint64_t address, char path[static PATH_MAX])
{
	path_format(path, "/proc/%u/mem", pid);

	AUTO_FD int memory = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got = memory < 0 ? -1 : pread(memory, path, PATH_MAX, (off_t)address);

	if (got > 0 && memchr(path, '\0', (size_t)got))
		return 0;
	errno = memory < 0 ? EPERM : got == PATH_MAX ? ENAMETOOLONG : EFAULT;
	return -1;
}

static int open_descriptor(uint32_t pid, int fd)
{
	char path[PATH_MAX];

	if (fd == AT_FDCWD)
		path_format(path, "/proc/%u/cwd", pid);
	else
		path_format(path, "/proc/%u/fd/%d", pid, fd);
	return open(path, O_PATH | O_CLOEXEC);
}

/* As the caller would find it. We share its root, its user and its lack of capabilities. */
static int open_named(uint32_t pid, int directory, uint64_t address, uint64_t flags)
{
	char path[PATH_MAX], theirs[PATH_MAX];

	if (read_path(pid, address, path) < 0)
		return -1;
	if (!*path && (flags & AT_EMPTY_PATH))
		return open_descriptor(pid, directory);

	/* The C library's lchmod goes this way. */
	const char *own = after_prefix(path, "/proc/self/");
	AUTO_FD int start = *path == '/' ? -1 : open_descriptor(pid, directory);

	if (own && path_format(theirs, "/proc/%u/%s", pid, own) < 0)
		return -1;
	return openat(start, own ? theirs : path,
		      O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
}

static int open_subject(const struct seccomp_notif *call, mode_t *mode)
{
	const __u64 *args = call->data.args;

	*mode = (mode_t)args[1];
	if (call->data.nr == SYS_fchmod)
		return open_descriptor(call->pid, (int)args[0]);
#ifdef SYS_chmod
	if (call->data.nr == SYS_chmod)
		return open_named(call->pid, AT_FDCWD, args[0], 0);
#endif
	*mode = (mode_t)args[2];
	return open_named(call->pid, (int)args[0], args[1],
			  call->data.nr == SYS_fchmodat ? 0 : args[3]);
}

/* By descriptor, so that the file that is changed is the one that was seen to be a directory. */
static int change_mode(int listener, const struct seccomp_notif *call)
{
	mode_t mode;
	AUTO_FD int subject = open_subject(call, &mode);
	char path[PATH_MAX];
	struct stat status;

	/* A caller that has died may have left its pid to another process. */
	if (subject < 0 || fstat(subject, &status) < 0 ||
	    ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) < 0)
		return -1;
	if (S_ISLNK(status.st_mode)) {
		errno = EOPNOTSUPP;
		return -1;
	}
	path_format(path, "/proc/self/fd/%d", subject);
	return chmod(path, S_ISDIR(status.st_mode) ? mode : mode & ~(mode_t)(S_ISUID | S_ISGID));
}

void delegate_answer(int listener, const struct seccomp_notif *call)
{
	if (call->data.nr == SYS_sync)
		answer_sync(listener, call);
	else
		listeners_reply(listener, call, change_mode(listener, call) < 0 ? errno : 0, 0);
}

static int load_filter(bool has_mounts)
{
	static const struct delegation sync = { &delegate_sync_program, delegate_answer };
	static const struct delegation modes = { &delegate_modes_program, delegate_answer };

	if (!has_mounts && has_own_kernel)
		return 0;
	if (!has_mounts && !on_disk)
		return syscalls_add(&no_sync_program);
	/* A pod has no mounts, and its socket filter passes sync on to us. */
	if (has_mounts ? listeners_start(&modes)
		       : listeners_are_started() || listeners_start(&sync))
		return 0;
	/*
	 * gVisor has no listeners, and whatever we run in may have taken the only one. Then every
	 * call that would give a file a set-id bit fails.
	 */
	if (has_mounts && syscalls_add(&refuse_modes_program) < 0)
		return -1;
	return on_disk || has_own_kernel ? 0 : syscalls_add(&no_sync_program);
}

int delegate_start(const struct setup *setup, struct error *err)
{
	on_disk = setup->on_disk;
	writable_mounts = setup->writable_mounts;
	has_own_kernel = setup->is_in_vm || setup->is_in_gvisor;
	/* An attached runner leaves the disks and files to their owner. */
	if (runner_is_attached || load_filter(setup->writable_mounts.count > 0) == 0)
		return 0;
	return error_sys(err, "set up the seccomp filter");
}
