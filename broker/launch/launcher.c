#include "broker/launch/launcher.h"

#include <inttypes.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include "common/base/log.h"
#include "common/base/units.h"

#define REPORT_INTERVAL_MS (30 * SECOND_MS)
#define OWN_MOUNTS_MAX DIRECTORIES_MAX /* beside the profile's */

static struct channel control;
static uint64_t reported_ms;
static bool has_left_something;

/*
 * How a sweep tells a leftover from a live sandbox. Before it makes anything, a launcher locks one
 * byte of a file that all of the server's launchers share, and the kernel unlocks it however the
 * launcher ends. No list has to be kept in step, and it holds across a restart of the server.
 */
static struct flock lock_of(const char *id)
{
	return (struct flock){ .l_type = F_WRLCK,
			       .l_whence = SEEK_SET,
			       .l_start = (off_t)(strtoull(id, NULL, 16) >> 2),
			       .l_len = 1 };
}

static int lock_sandbox(const char *id, struct error *err)
{
	struct flock lock = lock_of(id);

	if (fcntl(LAUNCHER_FD_CLAIMS, F_SETLK, &lock) < 0)
		return error_sys(err, "lock in state_dir");
	return 0;
}

bool lock_is_free(const char *id)
{
	struct flock lock = lock_of(id);

	return text_is_id(id) && fcntl(LAUNCHER_FD_CLAIMS, F_GETLK, &lock) == 0 &&
	       lock.l_type == F_UNLCK;
}

bool lock_is_free_for_name(const char *name, const char *server_id)
{
	const char *id = after_prefix(name, FORMAT("cordon-%s-", server_id));

	return id && lock_is_free(FORMAT("%.*s", (int)strcspn(id, "."), id));
}

/* A failure means that the monitor has gone, which the drivers notice by themselves. */
static void tell(struct msg msg)
{
	struct error ignored;

	if (channel_send(&control, &msg, &ignored) == 0)
		channel_flush(&control, &ignored);
}

void launcher_progress(const char *text)
{
	reported_ms = now_ms();
	tell((struct msg){ .type = MSG_PROGRESS, .text = text });
}

bool launcher_still_working(const char *text)
{
	bool is_due = now_ms() >= reported_ms + REPORT_INTERVAL_MS;

	if (is_due)
		launcher_progress(text);
	return is_due;
}

void launcher_launched(const char *limit_hint, const char *image_id, uint64_t unenforced)
{
	tell((struct msg){ .type = MSG_LAUNCHED,
			   .launched = { limit_hint, image_id, unenforced } });
}

enum wait_result launcher_wait(struct pollfd *fds, size_t count, uint64_t deadline_ms,
			       bool heeds_stop)
{
	struct pollfd all[1 + WAIT_FDS_MAX] = { { heeds_stop ? LAUNCHER_FD_CONTROL : -1, POLLIN } };

	memcpy(all + 1, fds, count * sizeof(*fds));
	for (uint64_t now; (now = now_ms()) < deadline_ms;) {
		int ready = poll(all, 1 + count, (int)MIN(deadline_ms - now, INT_MAX));

		memcpy(fds, all + 1, count * sizeof(*fds));
		if (ready > 0 || (ready < 0 && errno != EINTR))
			return ready < 0 || all[0].revents ? WAIT_STOPPED : WAIT_READY;
	}
	return WAIT_TIMED_OUT;
}

int launcher_stopped(struct error *err)
{
	return error_set(err, ERR_UNAVAILABLE, "the sandbox was stopped");
}

bool launcher_is_told_to_stop(int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = LAUNCHER_FD_CONTROL, .events = POLLIN }, 1, timeout_ms);
}

void launcher_outdated(void)
{
	tell((struct msg){ .type = MSG_OUTDATED });
}

void launcher_ended(const struct error *cause)
{
	tell(msg_of_error(0, cause));
}

void launcher_left_behind(const char *what, const char *why)
{
	log_line_to(STDERR_FILENO, FORMAT("%s may be left: %s", what, why));
	has_left_something = true;
}

static void launch(const struct backend_driver *driver, struct launch *spec)
{
	struct error cause;
	char go;

	/* Nothing is made before the audit log has the sandbox. */
	if (read(LAUNCHER_FD_CONTROL, &go, 1) == 1 && !launcher_is_told_to_stop(0)) {
		reported_ms = now_ms();
		if (lock_sandbox(spec->id, &cause) == 0)
			driver->run(spec, &cause);
		launcher_ended(&cause);
	}
	if (driver->release)
		driver->release(spec);
	if (!has_left_something)
		tell((struct msg){ .type = MSG_DONE });
}

static void sweep(const struct backend_driver *driver, const struct launch *spec)
{
	struct error err;

	/* A sweeper may start a Podman service, and be killed, like any launcher. */
	if (lock_sandbox(spec->id, &err) < 0 || (driver->sweep && driver->sweep(spec, &err) < 0))
		tell(msg_of_error(0, &err));
	else
		tell((struct msg){ .type = MSG_DONE });
}

void launcher_main(const struct backend_driver *driver, struct launch *spec, const char *mode)
{
	bool is_sweeper = streq(mode, "--sweep"), is_copier = streq(mode, "--copy");

	/* A service manager signals every process at once, and we have the cleaning up to do. */
	signal(SIGTERM, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	/* A driver that wants it blocks it, and a blocked signal is queued though ignored. */
	signal(SIGNAL_RUNNER_IS_LATE, SIG_IGN);
	prctl(PR_SET_NAME, is_sweeper  ? "cordon-sweeper"
			   : is_copier ? "cordon-copier"
				       : "cordon-launcher");

	channel_init(&control, LAUNCHER_FD_CONTROL, LAUNCHER_FD_CONTROL, FRAME_MAX);
	if (is_sweeper)
		sweep(driver, spec);
	else if (!is_copier)
		launch(driver, spec);
	else if (driver->copy && lock_sandbox(spec->id, &(struct error){ 0 }) == 0)
		driver->copy(spec);
	channel_done(&control);
}

int launcher_keep_capabilities(uint64_t kept, struct error *err)
{
	cap_t held = cap_get_proc();
	bool is_root = geteuid() == 0;
	int failed = !held || cap_clear_flag(held, CAP_INHERITABLE) < 0 ||
		     (is_root && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0);

	for (cap_value_t cap = 0; !failed && cap < (cap_value_t)cap_max_bits(); cap++) {
		if (kept >> cap & 1)
			continue;
		/* At an exec, root gets back whatever is in its bounding set. */
		failed = (is_root && cap_get_bound(cap) > 0 && cap_drop_bound(cap) < 0) ||
			 cap_set_flag(held, CAP_PERMITTED, 1, &cap, CAP_CLEAR) < 0 ||
			 cap_set_flag(held, CAP_EFFECTIVE, 1, &cap, CAP_CLEAR) < 0;
	}

	int result = failed || cap_set_proc(held) < 0 ? error_sys(err, "drop capabilities") : 0;

	cap_free(held);
	return result;
}

int launcher_drop_for_cleanup(const struct launch *launch, struct error *err)
{
	return launcher_keep_capabilities(
		CAPABILITY(KILL) | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(FOWNER) |
			(launch->limits.on_disk ? CAPABILITY(SYS_ADMIN) : 0),
		err);
}

void launcher_release_stream(void)
{
	AUTO_FD int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

	dup3(nothing, LAUNCHER_FD_STREAM, O_CLOEXEC);
}

void stderr_tail_add(struct stderr_tail *tail, struct slice bytes)
{
	size_t room = sizeof(tail->text) - 1, added = MIN(bytes.size, room);
	size_t held = strlen(tail->text), kept = MIN(held, room - added);

	memmove(tail->text, tail->text + held - kept, kept);
	for (size_t i = 0; i < added; i++) {
		uint8_t byte = bytes.bytes[bytes.size - added + i];

		tail->text[kept + i] = (char)(byte < ' ' ? ' ' : byte);
	}
	tail->text[kept + added] = '\0';
}

const char *stderr_tail_text(struct stderr_tail *tail)
{
	for (size_t length = strlen(tail->text); length && tail->text[length - 1] == ' ';)
		tail->text[--length] = '\0';
	return after_prefix(tail->text, "cordon: ") ?: tail->text;
}

void launcher_explain_end(const struct launch *launch, int status, bool saw_oom,
			  struct stderr_tail *tail, struct error *cause)
{
	const char *text = stderr_tail_text(tail);

	if (status == 128 + SIGKILL && saw_oom)
		error_set(cause, ERR_UNAVAILABLE,
			  "the sandbox ran out of memory (memory: %s), and its runner was killed",
			  QUANTITY(UNIT_BYTES, launch->limits.memory));
	else if (*text)
		error_set(cause, ERR_UNAVAILABLE, "the sandbox failed: %s", text);
	else if (status > 128)
		error_set(cause, ERR_UNAVAILABLE, "the sandbox's runner was ended by signal %d",
			  status - 128);
	else
		error_set(cause, ERR_UNAVAILABLE, "the sandbox's runner went away");
}

struct launch launch_without_mounts(const struct launch *launch)
{
	static const char *hosts[MOUNTS_MAX + OWN_MOUNTS_MAX], *paths[MOUNTS_MAX + OWN_MOUNTS_MAX];
	struct launch copy = *launch;

	copy.mount_hosts = (struct strings){ hosts, 0 };
	copy.mount_paths = (struct strings){ paths, 0 };
	copy.writable_mounts = 0;
	return copy;
}

void launch_add_mount(struct launch *launch, const char *host, const char *path, bool is_writable)
{
	static char texts[MOUNTS_MAX + OWN_MOUNTS_MAX][2][PATH_MAX + 1];
	size_t at = launch->mount_hosts.count;

	launch->mount_hosts.items[launch->mount_hosts.count++] =
		format_into(texts[at][0], "%s", host);
	launch->mount_paths.items[launch->mount_paths.count++] =
		format_into(texts[at][1], "%s", path);
	launch->writable_mounts |= (uint64_t)is_writable << at;
}

int launcher_choose_runner_mount(char directory[static PATH_MAX], char runner[static PATH_MAX])
{
	uint64_t secret;

	if (getrandom(&secret, sizeof(secret), 0) < 0)
		return -1;
	path_format(directory, "/.cordon.%016" PRIx64, secret);
	return path_format(runner, "%s/runner", directory);
}

size_t launch_scratch_mounts(const struct launch *launch,
			     struct scratch_mount mounts[static SCRATCH_MOUNTS])
{
	const struct directories directories = directories_of_launch(launch);
	const struct directory *each = directories.items;

	for (size_t i = 0; i < directories.count; i++, each++)
		*mounts++ = (struct scratch_mount){ each->path,
						    scratch_size(&launch->limits, each->space),
						    each->mode };
	*mounts = (struct scratch_mount){ SANDBOX_SHM, launch->limits.shm, 01777 };
	return directories.count + 1;
}

ssize_t launch_volumes(const struct launch *launch, json_t *declared, struct arena *arena,
		       struct scratch_mount volumes[static VOLUMES_MAX], struct error *err)
{
	size_t all = json_object_size(declared), count = 0;
	struct scratch_mount ours[SCRATCH_MOUNTS];
	const char *paths[SCRATCH_MOUNTS + VOLUMES_MAX], *given;
	struct strings taken = { paths, launch_scratch_mounts(launch, ours) };
	json_t *unused;

	for (size_t i = 0; i < taken.count; i++)
		paths[i] = ours[i].path;
	if (all > VOLUMES_MAX)
		return error_set(err, ERR_DENIED, "image: it has %zu volumes, over the limit of %d",
				 all, VOLUMES_MAX);
	json_object_foreach(declared, given, unused) {
		uint64_t bytes =
			scratch_volume_allowance(&launch->limits) / all / (64 * KIB) * (64 * KIB);
		size_t length = strlen(given);
		const char *path =
			arena_text(arena, given, length - (length && given[length - 1] == '/'));

		if (!path || length >= PATH_MAX || !path_is_clean(path))
			return error_set(err, ERR_DENIED,
					 "image: its volume \"%.200s\" is not a plain path", given);
		if (*launch->workspace_id && after_prefix(path, SANDBOX_WORKSPACE "/"))
			return error_set(
				err, ERR_DENIED,
				"image: its volume %.200s would hide part of a kept workspace",
				path);
		if (strings_contain(taken, path) || strings_contain(launch->mount_paths, path))
			continue;
		paths[taken.count++] = path;
		volumes[count++] = (struct scratch_mount){ path, bytes, 0755 };
	}
	return (ssize_t)count;
}
