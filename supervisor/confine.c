#include "supervisor/confine.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/base/filter.h"
#include "common/base/process.h"
#include "supervisor/http/workers.h"

static const char *const allowed[] = {
#include "policy/seccomp/supervisor-allow.def"
#ifdef __SANITIZE_ADDRESS__
	/* AddressSanitizer, to follow a non-returning call and to write its report. */
	"sigaltstack", "getpid", "gettid", "sched_yield",
#endif
	NULL
};

/* The C library looks for time zones and the like, and copes with not finding them. */
static const char *const harmless_probes[] = { "open",  "openat",     "stat",     "fstat",
					       "statx", "newfstatat", "readlink", NULL };

/* Nothing can ever be made in a directory that has been removed. */
static int enter_empty_root(struct error *err)
{
	char path[] = "/tmp/cordon-empty-XXXXXX";

	if (!mkdtemp(path) || chdir(path) < 0 || rmdir(path) < 0 || chroot(".") < 0)
		return error_sys(err, "make an empty root in /tmp");
	return 0;
}

static int load_filter(struct error *err)
{
	struct filter filter;

	filter_init(&filter, SCMP_ACT_KILL_PROCESS);
	filter_add_list(&filter, SCMP_ACT_ALLOW, allowed);
	filter_add_list(&filter, SCMP_ACT_ERRNO(EACCES), harmless_probes);
	filter_rule(&filter, SCMP_ACT_ALLOW, mmap, ARG_LACKS(2, PROT_EXEC));
	filter_rule(&filter, SCMP_ACT_ALLOW, mprotect, ARG_LACKS(2, PROT_EXEC));
	/*
	 * MSG_FASTOPEN is connect() by another name, and would work on a listener once shut
	 * down.
	 */
	filter_rule(&filter, SCMP_ACT_ALLOW, sendto, ARG_LACKS(3, MSG_FASTOPEN));
	filter_rule(&filter, SCMP_ACT_ALLOW, sendmsg, ARG_LACKS(2, MSG_FASTOPEN));
	/* Not F_SETOWN, which aims signals at other processes. */
	filter_rule(&filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_GETFD));
	filter_rule(&filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_SETFD));
	filter_rule(&filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_GETFL));
	filter_rule(&filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_SETFL));
	/* The workers get it too. */
	filter.failure =
		filter.failure ?: seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_TSYNC, 1);
	return filter_load(&filter, err);
}

int confine_supervisor(uid_t uid, struct error *err)
{
	pid_t parent = getppid();

	tzset();
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 || chdir("/") < 0)
		return error_sys(err, "set limits");
	if (geteuid() == 0 && (enter_empty_root(err) < 0 || process_become(uid, uid, err) < 0))
		return -1;
	if (process_drop_capabilities(err) < 0)
		return -1;
	/* Both come after the change of user, which resets them. */
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		return error_sys(err, "tie the supervisor to the broker");
	if (getppid() != parent)
		return error_set(err, ERR_UNAVAILABLE, "the broker has gone");
	/* Threads inherit all of the above, and the filter lets none be made. */
	return workers_start(err) < 0 ? -1 : load_filter(err);
}
