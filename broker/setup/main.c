/*
 * cordon-setup: all that a server needs done once, or that could block. It reads the policy, claims
 * the state, binds the listeners and becomes the monitor. Later the monitor runs it to read the
 * policy again, or to look up a user. Its flags are not a public interface.
 */
#include <getopt.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "broker/policy/check.h"
#include "broker/policy/load.h"
#include "broker/setup/delegation.h"
#include "broker/setup/explain.h"
#include "broker/setup/host.h"
#include "broker/setup/listeners.h"
#include "broker/setup/secrets.h"
#include "broker/setup/tls.h"
#include "broker/setup/warnings.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/journal.h"
#include "common/wire/service.h"

#define NOBODY_UID 65534

/* Where `cordon` leaves what it has made for us. */
enum {
	FD_POLICY = 3,
	FD_LISTENER = 4, /* a private one, or systemd's */
	FD_LIFELINE = 5
};

static struct {
	int mode;                /* a letter */
	const char *policy_path; /* NULL if the policy was made from flags */
	const char *listen;
	int is_activated, tries_first, failure_status;
} options = { .failure_status = EXIT_REFUSED };

static struct policy *policy;
static struct listeners listeners;

/* Each sandbox costs three descriptors, and each of its connections one. */
static void raise_file_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

/* A reload may bring the first profile that needs one, when the server is no longer alone in it. */
static bool needs_cgroup(const struct server *server)
{
	for (size_t i = 0; i < policy->profile_count; i++)
		if (backend_uses_namespaces(policy->profiles[i].backend))
			return true;
	return server->keeps_state;
}

/* With no state_dir it stores only names, and the same address makes it the same server. */
static void choose_store(struct server *server)
{
	static char directory[PATH_MAX];
	const char *address = options.listen ?: *policy->listen.items;
	char home[PATH_MAX];

	if (server->keeps_state) {
		server->store_dir = server->temporary_dir;
	} else if (server->mode == MODE_SERVE && !streq(strrchr(address, ':'), ":0") &&
		   path_of_state_home(home) == 0 &&
		   path_format(directory, "%s/cordon", home) == 0 &&
		   path_make_directories(directory, 0700) == 0) {
		server->store_dir = directory;
		server->address = address;
	}
}

static int prepare_to_serve(struct server *server, struct error *err)
{
	/* The first of its groups is enough, and identifies the host to nobody. */
	static char boot_id[8 + 1];

	file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot_id, sizeof(boot_id));
	server->boot_id = boot_id;
	/* For docker_verify to look for in a VM. */
	if (setenv(PLANTED_DOCKER_VARIABLE, "1", 1) < 0 ||
	    setenv(PLANTED_OTHER_VARIABLE, "1", 1) < 0)
		return error_no_memory(err);
	if (host_check_uid_range(policy, err) < 0 || tls_load(policy, err) < 0 ||
	    secrets_check(policy, err) < 0 || secrets_make_authority(policy, server, err) < 0 ||
	    (server->keeps_state ? host_open_state(policy, server, err)
				 : host_go_stateless(policy, server, err)) < 0)
		return -1;
	if (needs_cgroup(server))
		delegation_claim(server);
	if (server->mode == MODE_PRIVATE) {
		listeners_add(&listeners, FD_LISTENER, false);
		server->lifeline_fd = FD_LIFELINE;
	} else if (listeners_open(&listeners, policy, options.listen,
				  options.is_activated ? FD_LISTENER : -1, err) < 0) {
		return -1;
	}
	if (server->mode == MODE_SERVE)
		warn_of_missing(policy);
	server->announcement = listeners.announcement;
	choose_store(server);
	return 0;
}

static int become_monitor(enum server_mode mode, struct error *err)
{
	uint8_t secrets[2][SECRET_SIZE];
	char runner_path[PATH_MAX];
	struct msg msgs[1 + LISTENERS_MAX] = { { .type = MSG_SERVER } };
	struct server *server = &msgs->server;

	*server = (struct server){ .mode = mode,
				   .keeps_state = options.policy_path && mode == MODE_SERVE,
				   .tries_first = options.tries_first,
				   .failure_status = (uint64_t)options.failure_status,
				   .runner_path = runner_path,
				   .cgroup_parent = "",
				   .cgroup_problem = "",
				   .token_secret = { secrets[0], SECRET_SIZE },
				   .proof_secret = { secrets[1], SECRET_SIZE } };
	randombytes_buf(secrets, sizeof(secrets));
	umask(022);
	raise_file_limit();
	policy_follow(policy, &(struct policy){ 0 });
	if (process_sibling("cordon-runner", runner_path, err) < 0 ||
	    (mode == MODE_SWEEP ? host_open_state(policy, server, err)
				: prepare_to_serve(server, err)) < 0)
		return -1;

	int saved = policy_save(policy, err);
	int sandboxes = journal_new(NULL, 0, err), jobs = journal_new(NULL, 0, err);
	int empty_root = geteuid() == 0 ? service_make_empty_root(err) : STDIN_FILENO;

	if (saved < 0 || sandboxes < 0 || jobs < 0 || empty_root < 0)
		return -1;
	server->policy_fd = fd_inherit(saved);
	server->sandboxes_fd = fd_inherit(sandboxes);
	server->jobs_fd = fd_inherit(jobs);
	server->empty_root_fd = fd_inherit(empty_root);
	memcpy(msgs + 1, listeners.items, sizeof(listeners.items));

	int journal = journal_new(msgs, 1 + listeners.count, err);

	return journal < 0 ? -1 : journal_exec_monitor(mode, journal, err);
}

static int check_policy(struct error *err)
{
	if (host_check_uid_range(policy, err) < 0)
		return -1;
	if (tls_load(policy, err) < 0) {
		if (err->errnum != EACCES)
			return -1;
		log_line("warning: not checked: %s", err->message);
	}
	/* Whoever checks may lack the server's variables, or its rights. */
	if (secrets_check(policy, err) < 0) {
		if (err->errnum != EACCES && !strstr(err->message, "or not set"))
			return -1;
		log_line("warning: not checked: %s", err->message);
	}
	explain_policy(policy);
	warn_of_clear_keys(policy);
	warn_of_missing(policy);
	return 0;
}

static int load_again(const char *path, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "open %s", path);
	if (!S_ISREG(status.st_mode))
		return error_set(err, ERR_INVALID, "%s is not a regular file", path);
	if (!(policy = host_load_policy(fd, path, false, err)) ||
	    host_check_uid_range(policy, err) < 0 || tls_load(policy, err) < 0 ||
	    secrets_check(policy, err) < 0)
		return -1;
	warn_of_missing(policy);

	AUTO_FD int saved = policy_save(policy, err);

	if (saved < 0)
		return -1;
	return sendfile(STDOUT_FILENO, saved, NULL, INT_MAX) < 0 ? error_sys(err, "save it") : 0;
}

static int look_up(char **ids, struct error *err)
{
	struct msg answer = { MSG_PERSON,
			      .person = { strtoul(ids[0], NULL, 10), strtoul(ids[1], NULL, 10) } };

	if (geteuid() == 0 && process_become(NOBODY_UID, NOBODY_UID, err) < 0)
		return -1;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (host_look_up(&answer.person, err) < 0)
		return -1;
	return journal_write(STDOUT_FILENO, &(uint64_t){ 0 }, &answer, err);
}

/* Whether this build, and all of it, can go on with what the running one would leave. */
static int check_take_over(const char *fingerprint, struct error *err)
{
	static const char *const names[] = { "cordon-broker", "cordon-core", "cordon-store",
					     "cordon-supervisor", "cordon-proxy" };
	char path[PATH_MAX];
	int status;

	if (!streq(fingerprint, LASTING_FINGERPRINT))
		return error_set(err, ERR_CONFLICT,
				 "the installed build cannot talk to the running sandboxes; stop "
				 "the server, which ends them, and start it");
	if (process_sibling("cordon-image", path, err) < 0)
		return -1;
	for (size_t i = 0; i < BACKEND_COUNT; i++)
		if (process_sibling(backends[i].launcher, path, err) < 0)
			return -1;
	for (size_t i = 0; i < COUNT(names); i++) {
		const struct fingerprint ours = schema_fingerprint(MSG_COUNT);
		const char *argv[] = { names[i], ours.text, SERVICE_CHECK_FLAG, NULL };
		pid_t pid = process_sibling(names[i], path, err) < 0
				    ? -1
				    : process_spawn(path, argv, (const char *[]){ NULL },
						    (const int[]){ -1, -1, -1 }, 3, err);

		if (pid < 0)
			return -1;
		if (waitpid(pid, &status, 0) < 0 || status != 0)
			return error_set(
				err, ERR_CONFLICT,
				"%s is of another build, or cannot run; finish the upgrade", path);
	}
	policy = policy_restore(STDIN_FILENO, err);
	return policy ? policy_check(policy, err) : -1;
}

/* One to a line, as many as fit. */
static void join_faults(struct error *err)
{
	const size_t room = sizeof(err->message) - 100;

	error_set(err, ERR_INVALID, "%s", host_faults.items->message);
	for (size_t i = 1; i < host_faults.count; i++) {
		if (strlen(err->message) + strlen(host_faults.items[i].message) > room) {
			error_append(err, "\nand %zu more, which `cordon policy check` lists",
				     host_faults.count - i);
			return;
		}
		error_append(err, "\n%s", host_faults.items[i].message);
	}
}

/* For the monitor. A failure is plain text and a status, which any build can read. */
static int run_task(char **operands, struct error *err)
{
	prctl(PR_SET_NAME, "cordon-setup");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if ((options.mode == 'l'   ? load_again(options.policy_path, err)
	     : options.mode == 'u' ? look_up(operands, err)
				   : check_take_over(*operands, err)) == 0)
		return 0;
	if (host_faults.count)
		join_faults(err);
	dprintf(STDOUT_FILENO, "%s", err->message);
	_exit(1);
}

static int parse_options(int argc, char **argv, struct error *err)
{
	static const struct option known[] = {
		{ "serve", no_argument, &options.mode, 's' },
		{ "private", no_argument, &options.mode, 'p' },
		{ "check", no_argument, &options.mode, 'c' },
		{ "explain", no_argument, &options.mode, 'e' },
		{ "load", no_argument, &options.mode, 'l' },
		{ "look-up", no_argument, &options.mode, 'u' },
		{ "take-over", no_argument, &options.mode, 'o' },
		{ "gc", no_argument, &options.mode, 'g' },
		{ "audit-path", no_argument, &options.mode, 'a' },
		{ "image-store", no_argument, &options.mode, 'i' },
		{ "policy", required_argument, NULL, 'P' },
		{ "listen", required_argument, NULL, 'L' },
		{ "activated", no_argument, &options.is_activated, true },
		{ "try", no_argument, &options.tries_first, true },
		{ "fail-with-1", no_argument, &options.failure_status, 1 },
		{ 0 },
	};

	opterr = 0;
	for (int letter; (letter = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
		if (letter == 'P')
			options.policy_path = optarg;
		else if (letter == 'L')
			options.listen = optarg;
		else if (letter == '?')
			options.mode = 0;
	}
	if (!options.mode)
		return error_set(err, ERR_INVALID, "cordon-setup is started by `cordon serve`");
	return 0;
}

static int run(int argc, char **argv, struct error *err)
{
	if (process_init() < 0 || sodium_init() < 0)
		return error_sys(err, "start");
	if (parse_options(argc, argv, err) < 0)
		return -1;
	if (strchr("luo", options.mode))
		return run_task(argv + optind, err);
	log_is_servers = true;
	if (!(policy = host_load_policy(FD_POLICY, options.policy_path,
					options.mode == 'p' || options.mode == 'e', err)))
		return -1;
	close(FD_POLICY);
	switch (options.mode) {
	case 'e':
		return explain_sandbox(policy, argc - optind, argv + optind, err);
	case 'c':
		return check_policy(err);
	case 'a':
		return explain_audit_path(policy, err);
	case 'i':
		return explain_image_store(policy, argv[optind] ?: "", err);
	case 'g':
		return become_monitor(MODE_SWEEP, err);
	default:
		return become_monitor(options.mode == 'p' ? MODE_PRIVATE : MODE_SERVE, err);
	}
}

int main(int argc, char **argv)
{
	struct error err;

	if (run(argc, argv, &err) == 0)
		return 0;
	/* No server has started, so this is a command's error. */
	log_is_servers = false;
	for (size_t i = 0; i < host_faults.count; i++)
		log_line("%s", host_faults.items[i].message);
	if (host_faults.count == FAULTS_MAX)
		log_line("there may be more, past these %d", FAULTS_MAX);
	if (!host_faults.count)
		log_line("%s", err.message);
	return options.failure_status;
}
