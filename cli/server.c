#include "cli/server.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "cli/client.h"
#include "cli/flags_policy.h"
#include "common/base/log.h"
#include "common/base/process.h"

#define SYSTEMD_FIRST_FD 3
#define LOG_MAX (4 * MIB)

/* The private server's. It ends when the lifeline closes. */
static pid_t private_pid;
static int lifeline[2];

static bool uses_server(const struct options *options)
{
	char engine[PATH_MAX];
	struct error reported_later;

	if (env_text("CORDON_URL"))
		return true;
	if (options->policy || access(SYSTEM_SOCKET, W_OK) < 0 ||
	    flags_engine_socket(engine, &reported_later) < 0 || access(engine, W_OK) == 0)
		return false;
	/* An image needs the server's engine. Without one, a flag can ask for a local sandbox. */
	return (options->image && !options->backend && !options->root) ||
	       (geteuid() != 0 && !options->own_policy_flag && !options->dry_run);
}

bool server_is_remote(const struct options *options)
{
	const char *own = options->own_policy_flag;
	const char *local = options->policy ? "policy" : options->dry_run ? "dry-run" : own;
	bool is_remote = uses_server(options);

	if (is_remote && local)
		fatal("--%s: this would run on a server, whose own policy decides that; %s to run "
		      "it here",
		      local, env_text("CORDON_URL") ? "unset CORDON_URL" : "leave out --image");
	if (options->policy && own)
		fatal("--%s: with --policy, only the file decides that", own);
	if (options->profile && !options->policy && !is_remote)
		fatal("--profile: it needs --policy FILE or CORDON_URL");
	return is_remote;
}

/* Makes cordon-setup's command line. Returns a descriptor to read the policy from. */
static int prepare(const struct options *options, unsigned command, const char *const *words,
		   struct strings *argv, struct error *err)
{
	static char path[PATH_MAX];

	if (process_sibling("cordon-setup", path, err) < 0)
		return -1;
	strings_add(argv, path);
	if (options->policy) {
		strings_add(argv, "--policy");
		strings_add(argv, options->policy);
	}
	while (*words)
		strings_add(argv, *words++);
	strings_add(argv, NULL);
	if (!options->policy)
		return flags_policy_write(flags_policy(options, command), err);

	int fd = open(options->policy, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? error_sys(err, "open the policy %s", options->policy) : fd;
}

bool server_is_activated(void)
{
	return strtol(getenv("LISTEN_PID") ?: "", NULL, 10) == getpid() &&
	       streq(getenv("LISTEN_FDS") ?: "", "1");
}

void server_become(const struct options *options, unsigned command, const char *const *words)
{
	struct strings argv = { 0 };
	struct error err;
	int policy = prepare(options, command, words, &argv, &err);
	const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, policy, SYSTEMD_FIRST_FD };

	if (policy < 0)
		fatal("%s", err.message);
	if (process_prepare_child(fds, COUNT(fds) - !server_is_activated()) == 0)
		execv(argv.items[0], unconst(argv.items));
	fatal("run %s: %m", argv.items[0]);
}

int server_last_error(int log, struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };
	const char *last = "it failed, and did not say why";

	if (lseek(log, 0, SEEK_SET) == 0 && read_all(log, &text, LOG_MAX) == 0 &&
	    buffer_append(&text, "", 1) == 0)
		for (char *rest = unconst(buffer_bytes(&text)), *line;
		     (line = strsep(&rest, "\n"));)
			if (*line)
				last = after_prefix(line, "cordon: ") ?: line;
	return error_set(err, ERR_UNAVAILABLE, "%s", last);
}

char *server_ask(const struct options *options, const char *const *words, struct error *err)
{
	struct strings argv = { 0 };
	AUTO_FD int policy = prepare(options, CMD_RUN, words, &argv, err);
	AUTO_FD int log = memfd_create("log", MFD_CLOEXEC);
	char *answer = NULL;
	int status =
		policy < 0 ? -1 : program_output(argv.items, environ, log, policy, &answer, err);

	if (status > 0)
		server_last_error(log, err);
	return status == 0 ? answer : NULL;
}

const char *const *server_explain_words(const struct options *options)
{
	const struct limits *limits = &options->limits;
	const char *texts[] = { "--explain", "--", options->profile ?: "", options->image ?: "" };
	const uint64_t numbers[] = { limits->memory, limits->millicpus, limits->pids, limits->disk,
				     options->timeout_ms };
	struct strings words = { 0 };

	for (size_t i = 0; i < COUNT(texts); i++)
		strings_add(&words, texts[i]);
	for (size_t i = 0; i < COUNT(numbers); i++)
		strings_add(&words, xasprintf("%" PRIu64, numbers[i]));
	strings_add(&words, NULL);
	return words.items;
}

json_t *server_settings(const struct options *options, struct error *err)
{
	AUTO_FREE char *text = server_ask(options, server_explain_words(options), err);
	json_t *settings = text ? json_loads(text, 0, NULL) : NULL;

	if (text && !settings)
		error_set(err, ERR_UNAVAILABLE, "the broker's dry run is not JSON");
	return settings;
}

/*
 * A socket file that is removed at once, and reached through a descriptor instead. So no other user
 * can connect, no key is needed, and nothing is left behind if we are killed.
 */
static int listen_in_private(struct error *err)
{
	AUTO_FD int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char *directory = xasprintf("%s/cordon-XXXXXX", env_text("TMPDIR") ?: "/tmp");

	if (!mkdtemp(directory))
		return error_sys(err, "make %s", directory);

	AUTO_FD int dir = open(directory, O_PATH | O_CLOEXEC);
	int handle = -1;

	/* By way of the descriptor, since a socket's path is short and TMPDIR may be long. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/socket", dir);
	if (listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(listener, 16) == 0)
		handle = open(address.sun_path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		error_sys(err, "make a socket in %s", directory);
	unlink(address.sun_path);
	rmdir(directory);
	client_use(xasprintf("unix:/proc/self/fd/%d", handle));
	return handle < 0 ? -1 : fd_take(&listener);
}

pid_t server_start_private(const struct options *options, unsigned command, int log,
			   struct error *err)
{
	/* Anything but a local sandbox can take longer to start than an MCP client waits. */
	bool tries_first = command == CMD_MCP && !options->policy && !options->image &&
			   !options->backend && !options->tools_runtime && !options->docker;
	const char *words[] = { "--private", tries_first ? "--try" : NULL, NULL };
	struct strings argv = { 0 };
	AUTO_FD int policy = prepare(options, command, words, &argv, err);
	AUTO_FD int listener = policy < 0 ? -1 : listen_in_private(err);

	if (listener < 0)
		return -1;
	if (pipe2(lifeline, O_CLOEXEC) < 0)
		return error_sys(err, "make a pipe");

	const int fds[] = { -1, -1, log, policy, listener, lifeline[0] };

	private_pid =
		process_spawn(argv.items[0], argv.items, unconst(environ), fds, COUNT(fds), err);
	close(lifeline[0]);
	return private_pid;
}

bool server_stop_private(void)
{
	int status = 0;

	if (private_pid > 0) {
		close(lifeline[1]);
		waitpid(private_pid, &status, 0);
	}
	private_pid = 0;
	return !WIFEXITED(status) || WEXITSTATUS(status) != EXIT_REFUSED;
}
