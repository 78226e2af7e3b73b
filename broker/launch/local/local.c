/* The local backend: bubblewrap over the host's /usr. Runs in a launcher. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "broker/launch/local/stage.h"
#include "common/base/log.h"
#include "common/base/process.h"

/* Not PATH: a user's own directory there must not choose what root runs. */
static const char *find_bubblewrap(void)
{
	static const char *const places[] = { "/usr/local/bin/bwrap", "/usr/bin/bwrap" };

	for (size_t i = 0; i < COUNT(places); i++)
		if (access(places[i], X_OK) == 0)
			return places[i];
	return NULL;
}

static bool kernel_setting_is(const char *path, const char *value)
{
	char text[32];

	return file_read_text(AT_FDCWD, path, text, sizeof(text)) == 0 && streq(text, value);
}

static void add_remedy(const struct launch *launch, const char *words, struct error *cause)
{
	int bin_length = (int)(strrchr(launch->runner_path, '/') - launch->runner_path);

	if (strstr(words, "Unknown option"))
		error_append(cause,
			     "; Cordon needs bubblewrap 0.8.0 or later: upgrade it, or install a "
			     "newer one as /usr/local/bin/bwrap");
	else if (!strstr(words, "bwrap: ") && !strstr(words, "namespace"))
		return;
	else if (kernel_setting_is("/proc/sys/user/max_user_namespaces", "0\n"))
		error_append(cause, "; run: sudo sysctl user.max_user_namespaces=15000");
	else if (kernel_setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
		error_append(cause, "; run: sudo sysctl kernel.unprivileged_userns_clone=1");
	else if (kernel_setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
		error_append(cause,
			     "; AppArmor restricts user namespaces here. Run: sudo install -m 644 "
			     "%.*s/../share/cordon.apparmor /etc/apparmor.d/cordon && "
			     "sudo apparmor_parser -r /etc/apparmor.d/cordon",
			     bin_length, launch->runner_path);
	else if (strstr(words, "namespace"))
		error_append(cause, "; the local backend needs user namespaces, which a container "
				    "usually forbids");
}

static _Noreturn void become_bubblewrap(const char *program, const struct layout *layout,
					const struct launch *launch, const struct cgroup *cgroup,
					int errors)
{
	const int fds[] = { LAUNCHER_FD_STREAM, LAUNCHER_FD_STREAM, errors };
	struct error err;

	setpgid(0, 0);
	cgroup_join(cgroup);
	if (process_prepare_child(fds, COUNT(fds)) < 0) {
		error_sys(&err, "start bubblewrap");
	} else if (stage_enter(layout, launch, &err) == 0) {
		execve(program, unconst(layout->argv), (char *[]){ NULL });
		error_sys(&err, "run %s", program);
	}
	log_line("%s", err.message);
	_exit(EXIT_REFUSED);
}

/* No job has the pipe, so it closes when bubblewrap and the runner have both gone. */
static bool wait_for_end(int errors, struct last_words *words)
{
	for (;;) {
		struct pollfd fds[] = { { .fd = errors, .events = POLLIN },
					{ .fd = LAUNCHER_FD_CONTROL, .events = POLLIN } };
		uint8_t bytes[1024];

		if ((poll(fds, COUNT(fds), -1) < 0 && errno != EINTR) || fds[1].revents)
			return false;
		if (!fds[0].revents)
			continue;

		ssize_t got = read(errors, bytes, sizeof(bytes));

		if (got <= 0)
			return true;
		last_words_add(words, (struct slice){ bytes, (size_t)got });
	}
}

static int run_bubblewrap(const char *program, const struct layout *layout,
			  const struct launch *launch, const struct cgroup *cgroup,
			  struct error *cause)
{
	struct last_words words = { "" };
	int ends[2], status = 0;

	/* If bubblewrap dies first the runner comes to us, so that we can wait for it too. */
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(cause, "start bubblewrap");

	AUTO_FD int errors = ends[0];
	pid_t pid = fork();

	if (pid == 0)
		become_bubblewrap(program, layout, launch, cgroup, ends[1]);
	fd_close(&ends[1]);
	if (pid < 0)
		return error_sys(cause, "start bubblewrap");
	/* The whole group: bubblewrap's child, if orphaned at birth, waits for it for ever. */
	setpgid(pid, pid);
	launcher_release_stream();
	if (!wait_for_end(errors, &words))
		kill(-pid, SIGKILL);
	waitpid(pid, &status, 0);
	/* PID 1 is reaped last of its namespace, so after this nothing of the sandbox runs. */
	while (wait(NULL) > 0)
		;
	launcher_explain_end(launch,
			     WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
			     cgroup_saw_oom(cgroup), &words, cause);
	add_remedy(launch, words.text, cause);
	return 0;
}

static void run(const struct launch *launch, struct error *cause)
{
	const char *program = find_bubblewrap();
	struct cgroup cgroup;
	struct layout layout;
	struct error trouble;

	if (!program) {
		error_set(cause, ERR_UNAVAILABLE,
			  "the local backend needs bubblewrap; run: sudo apt install bubblewrap");
		return;
	}
	cgroup_create(&cgroup, launch, &trouble);
	if (layout_build(&layout, launch, &cgroup, cause) == 0) {
		launcher_launched(trouble.message, "");
		run_bubblewrap(program, &layout, launch, &cgroup, cause);
	}
	arena_done(&layout.arena);
	cgroup_remove(&cgroup);
}

static json_t *describe(const struct launch *launch)
{
	json_t *stage = json_object(), *command = json_array();
	const struct cgroup none = { 0 };
	struct layout layout;
	struct error err;
	char place[32];

	layout_build(&layout, launch, &none, &err);
	for (size_t i = 0; i < layout.argc; i++)
		json_array_append_new(command, json_string(layout.argv[i]));
	for (size_t i = 0; i < layout.piece_count; i++) {
		const struct piece *piece = &layout.pieces[i];

		snprintf(place, sizeof(place), STAGE "/%zu", i);
		json_object_set_new(stage, place,
				    piece->host ? json_sprintf("bind %s", piece->host)
						: json_sprintf("tmpfs %s", piece->options));
	}
	arena_done(&layout.arena);
	return json_pack("{so so}", "stage", stage, "bubblewrap", command);
}

const struct backend_driver local_driver = { run, describe, cgroup_sweep };
