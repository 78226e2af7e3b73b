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

struct session {
	const char *path, *policy, *url;
	int directory;
	struct session_kind kind;
};

static int name_session(const char *name, struct session *session, struct error *err)
{
	char state[PATH_MAX];

	if (path_of_state_home(state) < 0) {
		error_set(err, ERR_INVALID,
			  "a named sandbox needs HOME or XDG_STATE_HOME, to be kept in");
		return -1;
	}
	session->path = xasprintf("%s/%s/%s", state, session->kind.folder, name);
	/* Beside the directory, which is the state_dir. No sandbox's name has a plus. */
	session->policy = xasprintf("%s+policy.json", session->path);
	session->url = xasprintf("unix:%s/socket", session->path);
	return 0;
}

static int open_session(struct session *session, struct error *err)
{
	struct stat status;

	if ((session->directory = open(session->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    fstat(session->directory, &status) < 0)
		return error_sys(err, "open %s", session->path);
	if (status.st_uid != geteuid() || status.st_mode & (S_IRWXG | S_IRWXO))
		return error_set(err, ERR_INVALID, "%s must be yours, and closed to other users",
				 session->path);
	return 0;
}

static int open_in(const struct session *session, const char *name, int flags)
{
	return openat(session->directory, name, flags | O_CREAT | O_CLOEXEC, 0600);
}

static bool is_listening(const struct session *session)
{
	struct sockaddr_un address = { AF_UNIX };
	AUTO_FD int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/socket",
		 session->directory);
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

static _Noreturn void run_daemon(const struct session *session)
{
	struct error err;
	pid_t broker = fork();

	if (broker == 0) {
		prctl(PR_SET_PDEATHSIG, SIGINT);
		server_become(&(struct options){ .policy = session->policy }, CMD_SERVE,
			      (const char *[]){ "--serve", NULL }, &err);
		log_line("%s", err.message);
		_exit(EXIT_REFUSED);
	}

	int owners = open_in(session, "owners", O_RDONLY);

	prctl(PR_SET_NAME, "cordon-session");
	if (broker < 0)
		_exit(EXIT_REFUSED);
	while (waitpid(broker, NULL, WNOHANG) == 0) {
		/* With the lock held, a new owner waits until the server has gone, and starts
		 * another. */
		if (flock(owners, LOCK_EX | LOCK_NB) == 0 &&
		    (session->kind.ends_with_owners || is_removed(owners) || !is_any_running())) {
			kill(broker, SIGINT);
			waitpid(broker, NULL, 0);
			if (session->kind.is_disposable && !is_removed(owners)) {
				unlink(session->policy);
				nftw(session->path, remove_entry, 8,
				     FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
			}
			break;
		}
		flock(owners, LOCK_UN);
		poll(NULL, 0, POLL_INTERVAL_MS);
	}
	_exit(0);
}

static int start_daemon(const struct session *session, struct error *err)
{
	AUTO_FD int log = open_in(session, "log", O_WRONLY | O_TRUNC);
	uint64_t deadline_ms = now_ms() + START_TIMEOUT_MS;
	pid_t pid = log < 0 ? -1 : fork();
	char said[ERROR_MESSAGE_MAX] = "";

	if (pid < 0)
		return error_sys(err, "start a server in %s", session->path);
	if (pid == 0) {
		struct session own = *session;

		own.directory = 3;
		if (setsid() < 0 || chdir("/") < 0 ||
		    process_prepare_child((const int[]){ -1, log, log, session->directory }, 4) <
			    0 ||
		    process_init() < 0)
			_exit(EXIT_REFUSED);
		run_daemon(&own);
	}
	for (; now_ms() < deadline_ms && waitpid(pid, NULL, WNOHANG) == 0;
	     poll(NULL, 0, START_POLL_MS))
		if (is_listening(session))
			return 0;
	if (now_ms() >= deadline_ms)
		kill(pid, SIGKILL);
	file_read_text(session->directory, "log", said, sizeof(said));
	said[strcspn(said, "\n")] = '\0';
	return error_set(err, ERR_UNAVAILABLE,
			 "the sandbox's server did not start: %s; its log is in %s",
			 after_prefix(said, "cordon: ") ?: said, session->path);
}

/* The first owner's settings apply, so a later owner is refused if its own differ. */
static int check_same_settings(const struct options *options, const struct session *session,
			       bool is_first, struct error *err)
{
	AUTO_JSON json_t *ours = flags_policy(options, session->kind.command, err);
	AUTO_FD int kept =
		open_in(session, session->policy, is_first ? O_WRONLY | O_TRUNC : O_RDONLY);

	if (!ours)
		return -1;
	if (kept < 0 || (is_first && json_dumpfd(ours, kept, JSON_COMPACT) < 0))
		return error_sys(err, "use %s", session->policy);

	AUTO_JSON json_t *theirs = is_first ? NULL : json_load_file(session->policy, 0, NULL);

	if (is_first || json_equal(ours, theirs))
		return 0;
	error_set(err, ERR_CONFLICT,
		  "\"%s\" is in use with another folder or other settings, which are in %s. Use "
		  "those, or another name; or ",
		  options->name, session->policy);
	return session->kind.is_disposable
		       ? error_append(err, "run: cordon ci end %s", options->name)
		       : error_append(err, "end its owners, and run: CORDON_URL=%s cordon stop %s",
				      session->url, options->name);
}

/* The lock stays open for as long as this process lives. */
static int lock_as_owner(const struct session *session, int flags)
{
	AUTO_FD int owners =
		openat(session->directory, "owners", flags | O_RDONLY | O_CLOEXEC, 0600);

	/* A daemon that was ending may have removed the directory. */
	return owners >= 0 && flock(owners, LOCK_SH) == 0 && !is_removed(owners) ? fd_take(&owners)
										 : -1;
}

static int become_owner(struct session *session, struct error *err)
{
	for (int tries = 0; tries < 3; tries++) {
		if (path_make_directories(session->path, 0700) < 0)
			return error_sys(err, "make %s", session->path);
		if (open_session(session, err) < 0)
			return -1;
		if (lock_as_owner(session, O_CREAT) >= 0)
			return 0;
		fd_close(&session->directory);
	}
	return error_sys(err, "lock in %s", session->path);
}

int session_join(struct options *options, struct session_kind kind, struct error *err)
{
	struct session session = { .kind = kind };

	if (name_session(options->name, &session, err) < 0 || become_owner(&session, err) < 0)
		return -1;
	client_use(session.url);
	json_set_text(options->adjustments, "state_dir", session.path);
	json_object_set_new(options->adjustments, "listen",
			    json_list((struct strings){ &session.url, 1 }));

	AUTO_FD int turn = open_in(&session, "starting", O_RDONLY);

	if (turn < 0 || flock(turn, LOCK_EX) < 0)
		return error_sys(err, "lock in %s", session.path);

	bool is_first = !is_listening(&session);

	if (check_same_settings(options, &session, is_first, err) < 0)
		return -1;
	return is_first ? start_daemon(&session, err) : 0;
}

bool session_find(const char *name, struct session_kind kind)
{
	struct session session = { .kind = kind };
	struct error not_found;

	if (name_session(name, &session, &not_found) < 0 || open_session(&session, &not_found) < 0)
		return false;
	/* As an owner, so that the server is not ended under the caller. Nothing is created, since
	 * no daemon would be there to remove it. */
	if (lock_as_owner(&session, 0) < 0 || !is_listening(&session))
		return false;
	client_use(session.url);
	return true;
}
