#include "cli/keeper.h"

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

#include "cli/broker.h"
#include "cli/client.h"
#include "cli/flags_policy.h"
#include "common/base/log.h"
#include "common/base/process.h"

#define LOOK_INTERVAL_MS 1000
#define START_POLL_MS 20
#define START_TIMEOUT_MS (30 * SECOND_MS)
#define POLICY_NAME "policy.json"
#define POLICY_MAX MIB

struct home {
	char path[PATH_MAX], policy[PATH_MAX];
	int directory;
	const char *url;
	struct keeping keeping;
};

static int name_home(const char *name, struct home *home, char url[static PATH_MAX],
		     struct error *err)
{
	char state[PATH_MAX];

	if (path_of_state_home(state) < 0)
		return error_set(err, ERR_INVALID,
				 "a named sandbox needs HOME or XDG_STATE_HOME, to be kept in");
	home->url = url;
	if (path_format(home->path, "%s/%s/%s", state, home->keeping.folder, name) < 0 ||
	    path_format(url, "unix:%s/socket", home->path) < 0 ||
	    path_format(home->policy, "%s/" POLICY_NAME, home->path) < 0)
		return error_sys(err, "name a directory for %s", name);
	return 0;
}

static int open_home(struct home *home, struct error *err)
{
	struct stat status;

	if ((home->directory = open(home->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    fstat(home->directory, &status) < 0)
		return error_sys(err, "open %s", home->path);
	if (status.st_uid != geteuid() || status.st_mode & (S_IRWXG | S_IRWXO))
		return error_set(err, ERR_INVALID, "%s must be yours, and closed to other users",
				 home->path);
	return 0;
}

static int open_in(const struct home *home, const char *name, int flags)
{
	return openat(home->directory, name, flags | O_CREAT | O_CLOEXEC, 0600);
}

static bool is_listening(const struct home *home)
{
	struct sockaddr_un address = { AF_UNIX };
	AUTO_FD int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/socket",
		 home->directory);
	return connect(probe, (struct sockaddr *)&address, sizeof(address)) == 0;
}

/* By the listing, since asking for one sandbox would keep it from being idle. In doubt, yes. */
static bool is_any_running(void)
{
	AUTO_JSON json_t *answer = NULL;
	const json_t *sandbox;
	struct error unused;
	size_t index;

	if (client_send(&(struct request){ .method = "GET",
					   .path = "/v1/sandboxes",
					   .answer = &answer },
			&unused) < 0)
		return true;
	json_array_foreach(json_object_get(answer, "sandboxes"), index, sandbox)
		if (!streq(json_text_or(sandbox, "state", ""), "stopped"))
			return true;
	return false;
}

static bool is_removed(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
			struct FTW *place UNUSED)
{
	remove(path);
	return 0;
}

static _Noreturn void be_keeper(const struct home *home)
{
	struct error err;
	pid_t broker = fork();

	if (broker == 0) {
		prctl(PR_SET_PDEATHSIG, SIGINT);
		broker_become(&(struct options){ .policy = home->policy }, CMD_SERVE, "--serve",
			      (const char *[]){ NULL }, &err);
		log_line("%s", err.message);
		_exit(EXIT_REFUSED);
	}

	int owners = open_in(home, "owners", O_RDONLY);

	prctl(PR_SET_NAME, "cordon-keeper");
	if (broker < 0 || client_init(home->url, &err) < 0)
		_exit(EXIT_REFUSED);
	while (waitpid(broker, NULL, WNOHANG) == 0) {
		/* With the lock held, a newcomer waits until the server has gone, and starts
		 * another. */
		if (flock(owners, LOCK_EX | LOCK_NB) == 0 &&
		    (home->keeping.ends_with_owners || is_removed(owners) || !is_any_running())) {
			kill(broker, SIGINT);
			waitpid(broker, NULL, 0);
			if (home->keeping.is_disposable && !is_removed(owners))
				nftw(home->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
			break;
		}
		flock(owners, LOCK_UN);
		poll(NULL, 0, LOOK_INTERVAL_MS);
	}
	_exit(0);
}

static int start_keeper(const struct home *home, struct error *err)
{
	AUTO_FD int log = open_in(home, "log", O_WRONLY | O_TRUNC);
	uint64_t deadline_ms = now_ms() + START_TIMEOUT_MS;
	pid_t pid = log < 0 ? -1 : fork();
	char said[ERROR_MESSAGE_MAX] = "";

	if (pid < 0)
		return error_sys(err, "start a server in %s", home->path);
	if (pid == 0) {
		struct home own = *home;

		own.directory = 3;
		if (setsid() < 0 || chdir("/") < 0 ||
		    process_prepare_child((const int[]){ -1, log, log, home->directory }, 4) < 0 ||
		    process_init() < 0)
			_exit(EXIT_REFUSED);
		be_keeper(&own);
	}
	for (; now_ms() < deadline_ms && waitpid(pid, NULL, WNOHANG) == 0;
	     poll(NULL, 0, START_POLL_MS))
		if (is_listening(home))
			return 0;
	if (now_ms() >= deadline_ms)
		kill(pid, SIGKILL);
	file_read_text(home->directory, "log", said, sizeof(said));
	said[strcspn(said, "\n")] = '\0';
	return error_set(err, ERR_UNAVAILABLE,
			 "the sandbox's server did not start: %s; its log is in %s",
			 after_prefix(said, "cordon: ") ?: said, home->path);
}

/* Whoever came first set it up, and the others must not be left to think that they did. */
static int check_same_settings(const struct options *options, const struct home *home,
			       bool is_first, struct error *err)
{
	AUTO_BUFFER struct buffer ours = { 0 };
	AUTO_BUFFER struct buffer theirs = { 0 };
	AUTO_FD int policy = flags_policy_open(options, home->keeping.command, err);
	AUTO_FD int kept = open_in(home, POLICY_NAME, is_first ? O_WRONLY | O_TRUNC : O_RDONLY);

	if (policy < 0)
		return -1;
	if (kept < 0 || read_all(policy, &ours, POLICY_MAX) < 0 ||
	    (is_first ? write_all(kept, buffer_bytes(&ours), buffer_size(&ours))
		      : read_all(kept, &theirs, POLICY_MAX)) < 0)
		return error_sys(err, "use %s", home->policy);
	if (is_first ||
	    (buffer_size(&ours) == buffer_size(&theirs) &&
	     memcmp(buffer_bytes(&ours), buffer_bytes(&theirs), buffer_size(&ours)) == 0))
		return 0;
	error_set(err, ERR_CONFLICT,
		  "\"%s\" is in use with another folder or other settings, which are in %s. Use "
		  "those, or another name; or ",
		  options->name, home->policy);
	return home->keeping.is_disposable
		       ? error_append(err, "run: cordon ci end %s", options->name)
		       : error_append(err, "end its owners, and run: CORDON_URL=%s cordon stop %s",
				      home->url, options->name);
}

/* The lock stays open for as long as this process lives. */
static int lock_as_owner(const struct home *home, int flags)
{
	AUTO_FD int owners = openat(home->directory, "owners", flags | O_RDONLY | O_CLOEXEC, 0600);

	/* A keeper that was ending may have taken the home along. */
	return owners >= 0 && flock(owners, LOCK_SH) == 0 && !is_removed(owners) ? fd_take(&owners)
										 : -1;
}

static int become_owner(struct home *home, struct error *err)
{
	for (int tries = 0; tries < 3; tries++) {
		if (path_make_directories(home->path, 0700) < 0)
			return error_sys(err, "make %s", home->path);
		if (open_home(home, err) < 0)
			return -1;
		if (lock_as_owner(home, O_CREAT) >= 0)
			return 0;
		fd_close(&home->directory);
	}
	return error_sys(err, "lock in %s", home->path);
}

int keeper_join(struct options *options, struct keeping keeping, char url[static PATH_MAX],
		struct error *err)
{
	struct home home = { .keeping = keeping };

	if (name_home(options->name, &home, url, err) < 0 || become_owner(&home, err) < 0)
		return -1;
	if (json_object_update_new(options->adjustments, json_pack("{ss s[s]}", "state_dir",
								   home.path, "listen", url)) < 0)
		return error_set(err, ERR_INVALID, "%.200s is not UTF-8", home.path);

	AUTO_FD int turn = open_in(&home, "starting", O_RDONLY);

	if (turn < 0 || flock(turn, LOCK_EX) < 0)
		return error_sys(err, "lock in %s", home.path);

	bool is_first = !is_listening(&home);

	if (check_same_settings(options, &home, is_first, err) < 0)
		return -1;
	return is_first ? start_keeper(&home, err) : 0;
}

bool keeper_find(const char *name, struct keeping keeping, char url[static PATH_MAX])
{
	struct home home = { .keeping = keeping };
	struct error no_home;

	if (name_home(name, &home, url, &no_home) < 0 || open_home(&home, &no_home) < 0)
		return false;
	/* As an owner, so that the server is not ended under the caller. Nothing is created, since
	 * no keeper would be there to remove it. */
	return lock_as_owner(&home, 0) >= 0 && is_listening(&home);
}
