#include "broker/launch/local/bubblewrap.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "broker/launch/local/stage.h"

static bool kernel_setting_is(const char *path, const char *value)
{
	char text[32];

	return file_read_text(AT_FDCWD, path, text, sizeof(text)) == 0 && streq(text, value);
}

static void add_remedy(const struct launch *launch, const char *tail, struct error *cause)
{
	int bin_length = (int)(strrchr(launch->runner_path, '/') - launch->runner_path);

	if (strstr(tail, "Unknown option"))
		error_append(cause,
			     "; Cordon needs bubblewrap 0.8.0 or later: upgrade it, or install a "
			     "newer one as /usr/local/bin/bwrap");
	else if (!strstr(tail, "bwrap: ") && !strstr(tail, "namespace"))
		return;
	else if (kernel_setting_is("/proc/sys/user/max_user_namespaces", "0\n"))
		error_append(cause, "; run: sudo sysctl user.max_user_namespaces=15000");
	else if (kernel_setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
		error_append(cause, "; run: sudo sysctl kernel.unprivileged_userns_clone=1");
	else if (kernel_setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
		error_append(cause,
			     "; AppArmor restricts user namespaces here. Run: sudo install -m 644 "
			     "%.*s/cordon.apparmor /etc/apparmor.d/cordon && "
			     "sudo apparmor_parser -r /etc/apparmor.d/cordon",
			     bin_length, launch->runner_path);
	else if (strstr(tail, "namespace"))
		error_append(cause, "; the local backend needs user namespaces, which a container "
				    "usually forbids");
}

int bubblewrap_prepare(struct bubblewrap *box, const struct launch *launch,
		       const struct payload *payload, struct error *err)
{
	char path[PATH_MAX];

	*box = (struct bubblewrap){ .launch = launch, .payload = payload };
	if (program_find("bwrap", path, err) < 0)
		return error_set(
			err, ERR_UNAVAILABLE,
			"the %s backend needs bubblewrap; run: sudo apt install bubblewrap",
			backend_names[launch->backend]);
	cgroup_create(&box->cgroup, launch);
	return layout_build(&box->layout, launch, &box->cgroup, payload, err);
}

static int prepare_child(const void *context, struct error *err)
{
	const struct bubblewrap *box = context;
	rlim_t most = box->payload ? box->payload->file_size_max : 0;

	setpgid(0, 0);
	/* A runner attests its own limits, and nothing does that for another program. */
	if ((cgroup_join(&box->cgroup) < 0 && box->payload) ||
	    (most && setrlimit(RLIMIT_FSIZE, &(struct rlimit){ most, most }) < 0))
		return error_sys(err, "apply its limits");
	return stage_enter(&box->layout, box->launch, err);
}

int bubblewrap_start(struct bubblewrap *box, const int *fds, size_t count, struct error *err)
{
	box->run = (struct program){ .prepare = prepare_child, .context = box };
	/* If bubblewrap dies first its child comes to us, so that we can wait for that too. */
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
		return error_sys(err, "start bubblewrap");
	if (program_start(&box->run, PROGRAM_SYSTEM, box->layout.argv, fds, count, err) < 0)
		return -1;
	/* The whole group: bubblewrap's child, if orphaned at birth, waits for it for ever. */
	setpgid(box->run.pid, box->run.pid);
	launcher_release_stream();
	return launcher_drop_for_cleanup(box->launch, err);
}

/* After this nothing of it runs. */
static void reap(struct bubblewrap *box)
{
	if (box->run.pid <= 0 || box->run.status >= 0)
		return;
	/* No job has the pipe, so it closes when bubblewrap and what it ran have both gone. */
	if (box->run.errors >= 0)
		kill(-box->run.pid, SIGKILL);
	program_reap(&box->run, 0);
	/* PID 1 is reaped last of its namespace. */
	while (wait(NULL) > 0)
		;
}

void bubblewrap_end(struct bubblewrap *box, struct error *cause)
{
	reap(box);
	launcher_explain_end(box->launch, box->run.status, cgroup_saw_oom(&box->cgroup),
			     &box->run.tail, cause);
	add_remedy(box->launch, box->run.tail.text, cause);
}

void bubblewrap_done(struct bubblewrap *box)
{
	reap(box);
	program_done(&box->run);
	arena_done(&box->layout.arena);
	cgroup_remove(&box->cgroup);
}

json_t *bubblewrap_describe(const struct launch *launch, const struct payload *payload)
{
	static const char *const verbs[PIECE_KINDS] = {
		[PIECE_DIRECTORY] = "directory", [PIECE_LINK] = "link ",
		[PIECE_TMPFS] = "tmpfs ",        [PIECE_TERMINALS] = "devpts ",
		[PIECE_DEVICE] = "device ",      [PIECE_READ_ONLY] = "read-only bind ",
		[PIECE_MOUNT] = "bind ",         [PIECE_OWN_DEVICE] = "device ",
	};
	json_t *stage = json_object(), *command = json_array();
	const struct cgroup none = { 0 };
	struct layout layout;
	struct error err;

	layout_build(&layout, launch, &none, payload, &err);
	for (size_t i = 0; i < layout.argc; i++)
		json_array_append_new(command, json_string(layout.argv[i]));
	for (size_t i = 0; i < layout.piece_count; i++) {
		const struct piece *piece = &layout.pieces[i];

		json_object_set_new(stage, piece->point,
				    json_sprintf("%s%s", verbs[piece->kind], piece->source));
	}
	arena_done(&layout.arena);
	return json_pack("{so so}", "stage", stage, "bubblewrap", command);
}
