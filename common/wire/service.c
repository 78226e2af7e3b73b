#include "common/wire/service.h"

#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/schema.h"

int service_init(int argc, char **argv, struct error *err)
{
	/* The signals are the monitor's to act on, and may have been sent to every process at once.
	 */
	static const int ignored[] = { SIGTERM, SIGINT, SIGHUP, SIGXFSZ };

	if (argc < 2 || *argv[1] == '-')
		return error_set(err, ERR_INVALID, "%s is started by `cordon serve`", argv[0]);
	if (schema_check(argv[1], MSG_COUNT, argv[0], err) < 0)
		return -1;
	if (argc == 3 && streq(argv[2], SERVICE_CHECK_FLAG))
		_exit(0);
	for (size_t i = 0; i < COUNT(ignored); i++)
		signal(ignored[i], SIG_IGN);
	log_never_waits = true;
	return process_init() < 0 || prctl(PR_SET_NAME, argv[0]) < 0 ? error_sys(err, "start") : 0;
}

/* Nothing can ever be made in a directory that has been removed. */
int service_make_empty_root(struct error *err)
{
	char path[] = "/tmp/cordon-empty-XXXXXX";
	AUTO_FD int fd = mkdtemp(path) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0 || rmdir(path) < 0)
		return error_sys(err, "make an empty root in /tmp");
	return fd_take(&fd);
}

static int enter_root(const char *root, struct error *err)
{
	if ((*root ? chdir(root) : fchdir(STDIN_FILENO)) < 0 || chroot(".") < 0 ||
	    dup2(STDOUT_FILENO, STDIN_FILENO) < 0)
		return error_sys(err, "enter %s", *root ? root : "an empty root");
	return 0;
}

int service_confine(const struct confinement *confinement, struct error *err)
{
	const char *root = confinement->root;
	pid_t parent = getppid();

	tzset();
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 ||
	    chdir(root && *root ? root : "/") < 0)
		return error_sys(err, "enter %s", root ?: "/");
	if (geteuid() == 0 && ((root && enter_root(root, err) < 0) ||
			       process_become_with_files(confinement->uid, confinement->uid,
							 confinement->keeps_root_files, err) < 0))
		return -1;
	if (process_drop_capabilities(err) < 0)
		return -1;
	/* These come after the change of user, which resets them. */
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return error_sys(err, "tie this process to the monitor");
	if (getppid() != parent)
		return error_set(err, ERR_UNAVAILABLE, "the monitor has gone");
	/* Threads inherit all of the above, and most filters let none be made. */
	if (confinement->start_threads && confinement->start_threads(err) < 0)
		return -1;
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		    confinement->filter) != 0)
		return error_sys(err, "load the seccomp filter");
	return 0;
}

/* Libraries' exit handlers make calls that the filters forbid. */
void service_exit(int result, const struct error *err)
{
	if (result < 0)
		log_line("%s", err->message);
	_exit(result < 0 ? EXIT_REFUSED : 0);
}
