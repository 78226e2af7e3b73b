#include "images/confine.h"

#include <grp.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/base/capabilities.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/tree.h"
#include "common/base/userns.h"
#include "common/filters/programs.h"
#include "images/draft.h"
#include "images/progress.h"

#define ERRORS_MAX 700
#define MEMORY_MAX (2 * GIB)

/* The child's, and so read with distrust. */
static char *report;
#define REPORT_SIZE 64

void confine_report(const char *text)
{
	if (report)
		strncpy(report, text, REPORT_SIZE - 1);
}

static int refuse_kernel(const char *step, struct error *err)
{
	error_sys(err, "%s", step);
	return error_append(err, "; images need Linux 5.12 or later, with user namespaces, and "
				 "under root a store on a file system with id-mapped mounts, such "
				 "as ext4, XFS or Btrfs");
}

static int open_tree_of(const char *path, int userns, uint64_t flags)
{
	AUTO_FD int tree = tree_clone(AT_FDCWD, path);

	if (tree < 0 || (userns >= 0 && tree_map_owners(tree, userns) < 0) ||
	    tree_restrict(tree, "", flags | MS_NOSUID | MS_NODEV | MS_NOEXEC) < 0)
		return -1;
	return fd_take(&tree);
}

/* Leaves the draft as the current directory. */
static int mount_draft(const struct confined *confined, int userns)
{
	AUTO_FD int draft = open_tree_of(confined->draft, userns, 0);
	AUTO_FD int stored = open_tree_of(IMAGES_LAYERS, userns, MS_RDONLY);

	if (draft < 0 || stored < 0 || tree_restrict(AT_FDCWD, "/", MS_RDONLY) < 0 ||
	    tree_attach(draft, AT_FDCWD, FETCHERS_DRAFT) < 0 || fchdir(draft) < 0)
		return -1;
	return confined->fetches ? 0 : tree_attach(stored, draft, DRAFT_STORED);
}

/* For any owner and any mode. They hold only for the namespace's own ids. */
#define UNPACKERS_CAPABILITIES                                                                     \
	(CAPABILITY(CHOWN) | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(FOWNER) | CAPABILITY(FSETID))

static int load(const struct sock_fprog *program)
{
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program);
}

static int enter(const struct confined *confined, struct error *err)
{
	const char *map = FORMAT("0 %u %u", ID_BLOCKS_START, ID_BLOCK_SIZE);
	bool is_root = geteuid() == 0, unpacks = !confined->fetches;
	AUTO_FD int userns = is_root ? userns_create(map, map) : -1;

	if (is_root && userns < 0)
		return userns_explain(err);
	if (unshare(CLONE_NEWNS | CLONE_NEWIPC | (unpacks ? CLONE_NEWNET : 0)) < 0 ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return refuse_kernel("make namespaces", err);
	if (mount_draft(confined, userns) < 0)
		return refuse_kernel("mount the store", err);
	if ((is_root && (setns(userns, CLONE_NEWUSER) < 0 || setgroups(0, NULL) < 0 ||
			 setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0)) ||
	    (unpacks && chroot(".") < 0) ||
	    capabilities_keep(unpacks ? UNPACKERS_CAPABILITIES : 0) < 0 ||
	    prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    load(&guard_program) < 0 || load(&allowlist_program) < 0 ||
	    (unpacks && load(&childless_program) < 0))
		return error_sys(err, "give up privilege");
#ifndef __SANITIZE_ADDRESS__
	/* An archive says how much memory its decompression is to take. */
	if (unpacks && setrlimit(RLIMIT_AS, &(struct rlimit){ MEMORY_MAX, MEMORY_MAX }) < 0)
		return error_sys(err, "limit memory");
#endif
	return 0;
}

/* If the parent went before the signal for that was set, nothing would bound the work. */
static _Noreturn void run_child(const struct confined *confined, pid_t parent, int errors)
{
	const int fds[] = { confined->input, -1, errors, confined->file };
	struct error err = { 0 };

	if (setsid() < 0 || process_prepare_child(fds, COUNT(fds)) < 0)
		error_sys(&err, "start");
	else if (enter(confined, &err) == 0 && getppid() == parent &&
		 confined->run(confined->context, &err) == 0)
		_exit(0);
	write_all(STDERR_FILENO, err.message, strlen(err.message));
	_exit(EXIT_REFUSED);
}

/* Returns 0 with its status, or fails while it still runs. */
static int await(const struct confined *confined, pid_t pid, int *status, struct error *err)
{
	while (waitpid(pid, status, WNOHANG) == 0) {
		if (*report)
			progress_show(FORMAT("%.*s", REPORT_SIZE, report));
		if (progress_pause(err) < 0 ||
		    (confined->watch && confined->watch(confined->context, err) < 0))
			return -1;
	}
	return 0;
}

int confine_run(const struct confined *confined, struct error *err)
{
	/* A file of a fixed size, so that the child neither waits for us nor fills memory. */
	AUTO_FD int errors = memfd_create("errors", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	char said[16 * KIB] = "";
	int status = -1;

	report = report
			 ?: mmap(NULL, REPORT_SIZE, PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (report == MAP_FAILED || errors < 0 || ftruncate(errors, sizeof(said) - 1) < 0 ||
	    fcntl(errors, F_ADD_SEALS, F_SEAL_GROW) < 0)
		return error_sys(err, "start a child");
	*report = '\0';

	pid_t parent = getpid(), pid = fork();

	if (pid < 0)
		return error_sys(err, "start a child");
	if (pid == 0)
		run_child(confined, parent, errors);

	int result = await(confined, pid, &status, err);

	/* Its group too, since registries.conf can have skopeo start a helper for credentials. */
	kill(-pid, SIGKILL);
	if (result < 0 && kill(pid, SIGKILL) == 0)
		waitpid(pid, NULL, 0);
	if (result < 0 || status == 0)
		return result;
	if (pread(errors, said, sizeof(said) - 1, 0) < 0 || !*said)
		return error_set(err, ERR_UNAVAILABLE,
				 "the process that read it was killed, or crashed");

	/* The last line has the reason. */
	for (size_t length = strlen(said); length && said[length - 1] == '\n';)
		said[--length] = '\0';

	const char *last =
		confined->fetches && strrchr(said, '\n') ? strrchr(said, '\n') + 1 : said;

	return error_set(err, ERR_UNAVAILABLE, "%.*s", ERRORS_MAX, last);
}
