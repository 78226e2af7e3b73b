#include "cli/session.h"

#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "cli/client.h"
#include "cli/flags_policy.h"
#include "cli/server.h"
#include "common/base/log.h"
#include "common/base/process.h"

#define POLL_INTERVAL_MS 1000
#define START_POLL_MS 20
#define START_TIMEOUT_MS (30 * SECOND_MS)

/* A process joins one at most. */
static struct {
	const char *path, *policy, *url;
	int directory;
	struct session_kind kind;
} session;

static bool name_session(const char *name, struct session_kind kind)
{
	char state[PATH_MAX];

	if (path_of_state_home(state) < 0)
		return false;
	session.kind = kind;
	session.path = xasprintf("%s/%s/%s", state, kind.folder, name);
	/* Beside the directory, which is the state_dir. No sandbox's name has a plus. */
	session.policy = xasprintf("%s+policy.json", session.path);
	session.url = xasprintf("unix:%s/socket", session.path);
	return true;
}

static int open_session(struct error *err)
{
	struct stat status;

	if ((session.directory = open(session.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    fstat(session.directory, &status) < 0)
		return error_sys(err, "open %s", session.path);
	if (status.st_uid != geteuid() || status.st_mode & (S_IRWXG | S_IRWXO))
		return error_set(err, ERR_INVALID, "%s must be yours, and closed to other users",
				 session.path);
	return 0;
}

static int open_in(const char *name, int flags)
{
	return openat(session.directory, name, flags | O_CLOEXEC, 0600);
}

static bool is_listening(void)
{
	struct sockaddr_un address = { AF_UNIX };
	AUTO_FD int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/socket",
		 session.directory);
	return connect(probe, (struct sockaddr *)&address, sizeof(address)) == 0;
}

/* Uses the listing, since asking for one sandbox would reset its idle time. True on an error. */
static bool is_any_running(void)
{
	struct error unused;
	AUTO_JSON json_t *answer = client_ask("GET", NULL, "/v1/sandboxes", NULL, &unused);
	const json_t *sandbox;
	size_t index;

	if (!answer)
		return true;
	json_array_foreach(json_object_get(answer, "sandboxes"), index, sandbox)
		if (!json_text_is(sandbox, "state", "stopped"))
			return true;
	return false;
}

static bool is_removed(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
			struct FTW *walk UNUSED)
{
	remove(path);
	return 0;
}

static _Noreturn void run_daemon(int log)
{
	const int fds[] = { -1, log, log, session.directory };

	session.directory = COUNT(fds) - 1;
	if (setsid() < 0 || chdir("/") < 0 || process_prepare_child(fds, COUNT(fds)) < 0 ||
	    process_init() < 0)
		_exit(EXIT_REFUSED);

	pid_t broker = fork();

	if (broker < 0)
		_exit(EXIT_REFUSED);
	if (broker == 0) {
		prctl(PR_SET_PDEATHSIG, SIGINT);
		server_become(&(struct options){ .policy = session.policy }, CMD_SERVE,
			      (const char *[]){ "--serve", NULL });
	}

	int owners = open_in("owners", O_RDONLY | O_CREAT);

	prctl(PR_SET_NAME, "cordon-session");
	/* With the lock held, a new owner waits until the server has gone, and starts another. */
	while (flock(owners, LOCK_EX | LOCK_NB) < 0 ||
	       (!session.kind.ends_with_owners && !is_removed(owners) && is_any_running())) {
		flock(owners, LOCK_UN);
		poll(NULL, 0, POLL_INTERVAL_MS);
		if (waitpid(broker, NULL, WNOHANG) != 0)
			_exit(0);
	}
	kill(broker, SIGINT);
	waitpid(broker, NULL, 0);
	if (session.kind.is_disposable && !is_removed(owners)) {
		unlink(session.policy);
		nftw(session.path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	}
	_exit(0);
}

static void start_daemon(const json_t *policy)
{
	AUTO_FD int kept = open_in(session.policy, O_WRONLY | O_CREAT | O_TRUNC);
	AUTO_FD int log = open_in("log", O_WRONLY | O_CREAT | O_TRUNC);
	uint64_t deadline_ms = now_ms() + START_TIMEOUT_MS;
	char said[ERROR_MESSAGE_MAX] = "";
	pid_t pid;

	if (kept < 0 || log < 0 || json_dumpfd(policy, kept, JSON_COMPACT) < 0 ||
	    (pid = fork()) < 0)
		fatal("start a server in %s: %m", session.path);
	if (pid == 0)
		run_daemon(log);
	for (; now_ms() < deadline_ms && waitpid(pid, NULL, WNOHANG) == 0;
	     poll(NULL, 0, START_POLL_MS))
		if (is_listening())
			return;
	if (now_ms() >= deadline_ms)
		kill(pid, SIGKILL);
	file_read_text(session.directory, "log", said, sizeof(said));
	said[strcspn(said, "\n")] = '\0';
	fatal("the sandbox's server did not start: %s; its log is in %s",
	      after_prefix(said, "cordon: ") ?: said, session.path);
}

/* The first owner's settings apply, so a later owner is refused if its own differ. */
static void check_same_settings(const char *name, const json_t *ours)
{
	AUTO_JSON json_t *theirs = json_load_file(session.policy, 0, NULL);
	const char *remedy =
		session.kind.is_disposable
			? "run: cordon ci end"
			: FORMAT("end its owners, and run: CORDON_URL=%s cordon stop", session.url);

	if (!json_equal(ours, theirs))
		fatal("\"%s\" is in use with another folder or other settings, which are in %s. "
		      "Use "
		      "those, or another name; or %s %s",
		      name, session.policy, remedy, name);
}

/* The lock stays open for as long as this process lives. */
static int lock_as_owner(int flags)
{
	AUTO_FD int owners = open_in("owners", flags | O_RDONLY);

	/* A daemon that was ending may have removed the directory. */
	return owners >= 0 && flock(owners, LOCK_SH) == 0 && !is_removed(owners) ? fd_take(&owners)
										 : -1;
}

static void become_owner(void)
{
	struct error err;

	for (int tries = 0; tries < 3; tries++) {
		if (path_make_directories(session.path, 0700) < 0)
			fatal("make %s: %m", session.path);
		if (open_session(&err) < 0)
			fatal("%s", err.message);
		if (lock_as_owner(O_CREAT) >= 0)
			return;
		fd_close(&session.directory);
	}
	fatal("lock in %s: %m", session.path);
}

void session_join(struct options *options, struct session_kind kind)
{
	if (!name_session(options->name, kind))
		fatal("a named sandbox needs HOME or XDG_STATE_HOME, to be kept in");
	json_set_text(options->adjustments, "state_dir", session.path);
	json_set_list(options->adjustments, "listen", (struct strings){ &session.url, 1 });
	client_use(session.url);

	AUTO_JSON json_t *policy = flags_policy(options, kind.command);

	become_owner();

	AUTO_FD int turn = open_in("starting", O_RDONLY | O_CREAT);

	if (turn < 0 || flock(turn, LOCK_EX) < 0)
		fatal("lock in %s: %m", session.path);
	if (is_listening())
		check_same_settings(options->name, policy);
	else
		start_daemon(policy);
}

bool session_find(const char *name, struct session_kind kind)
{
	struct error not_found;

	/*
	 * As an owner, so that the server is not ended under the caller. Nothing is created, since
	 * no daemon would be there to remove it.
	 */
	if (!name_session(name, kind) || open_session(&not_found) < 0 || lock_as_owner(0) < 0 ||
	    !is_listening())
		return false;
	client_use(session.url);
	return true;
}
