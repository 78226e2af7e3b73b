#include "broker/launch/launcher.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "broker/launch/claim.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/units.h"
#include "common/wire/channel.h"

static struct channel control;
static bool has_left_something;

/* A broker that has gone needs no telling, and the drivers notice by themselves. */
static void tell(struct msg msg)
{
	struct error ignored;

	if (channel_send(&control, &msg, &ignored) == 0)
		channel_flush(&control, &ignored);
}

void launcher_progress(const char *text)
{
	tell((struct msg){ .type = MSG_PROGRESS, .text = text });
}

void launcher_launched(const char *limit_hint, const char *image_id, uint64_t unenforced)
{
	tell((struct msg){ .type = MSG_LAUNCHED,
			   .launched = { limit_hint, image_id, unenforced } });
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
	log_line("%s may be left: %s", what, why);
	has_left_something = true;
}

static void launch(const struct backend_driver *driver, struct launch *spec)
{
	struct error cause;

	/* A CANCEL may have come in the same read, where no driver would see it. */
	if (buffer_size(&control.in) == control.last_size) {
		if (claim_take(spec->server_id, spec->id, &cause) == 0)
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
	if (claim_take(spec->server_id, spec->id, &err) < 0 ||
	    (driver->sweep && driver->sweep(spec, &err) < 0))
		tell(msg_of_error(0, &err));
	else
		tell((struct msg){ .type = MSG_DONE });
}

int launcher_main(const struct backend_driver *driver, bool is_sweeper, struct error *err)
{
	struct msg order;
	int received;

	/* A service manager signals every process at once, and we have the cleaning up to do. */
	signal(SIGTERM, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	/* A driver that heeds it blocks it, and it is then queued all the same. */
	signal(SIGNAL_RUNNER_IS_LATE, SIG_IGN);
	prctl(PR_SET_NAME, is_sweeper ? "cordon-sweeper" : "cordon-launcher");

	channel_init(&control, LAUNCHER_FD_CONTROL, LAUNCHER_FD_CONTROL, FRAME_MAX);
	while ((received = channel_receive(&control, &order, err)) == 0)
		if (channel_fill(&control, err) < 0)
			return err->errnum == EPIPE ? 0 : -1;
	if (received < 0 || order.type != MSG_LAUNCH)
		return error_set(err, ERR_INVALID, "a launcher was given no order");
	if (is_sweeper)
		sweep(driver, &order.launch);
	else
		launch(driver, &order.launch);
	channel_done(&control);
	return 0;
}

void launcher_release_stream(void)
{
	AUTO_FD int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

	dup3(nothing, LAUNCHER_FD_STREAM, O_CLOEXEC);
}

pid_t launcher_spawn(const char *const *argv, int stream, int errors)
{
	pid_t pid = fork();

	if (pid != 0)
		return pid;
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 &&
	    process_prepare_child((const int[]){ stream, stream, errors }, 3) == 0)
		execvp(argv[0], unconst(argv));
	log_line("cannot run %s: %s", argv[0], strerror(errno));
	_exit(127);
}

void stderr_tail_read(struct stderr_tail *words, int fd)
{
	uint8_t bytes[64 * KIB];
	ssize_t got = fd_set_nonblocking(fd) < 0 ? -1 : read(fd, bytes, sizeof(bytes));

	stderr_tail_add(words, (struct slice){ bytes, (size_t)MAX(got, 0) });
}

void stderr_tail_add(struct stderr_tail *words, struct slice bytes)
{
	size_t room = sizeof(words->text) - 1, added = MIN(bytes.size, room);
	size_t held = strlen(words->text), kept = MIN(held, room - added);

	memmove(words->text, words->text + held - kept, kept);
	for (size_t i = 0; i < added; i++) {
		uint8_t byte = bytes.bytes[bytes.size - added + i];

		words->text[kept + i] = (char)(byte < ' ' ? ' ' : byte);
	}
	words->text[kept + added] = '\0';
}

const char *stderr_tail_text(struct stderr_tail *words)
{
	for (size_t length = strlen(words->text); length && words->text[length - 1] == ' ';)
		words->text[--length] = '\0';
	return after_prefix(words->text, "cordon: ") ?: words->text;
}

void launcher_explain_end(const struct launch *launch, int status, bool saw_oom,
			  struct stderr_tail *words, struct error *cause)
{
	const char *text = stderr_tail_text(words);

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

size_t launch_scratch_mounts(const struct launch *launch,
			     struct scratch_mount mounts[static SCRATCH_MOUNTS])
{
	const struct scratch_mount all[SCRATCH_MOUNTS] = {
		{ SANDBOX_TMP, launch->limits.tmp, 01777 },
		{ SANDBOX_SHM, launch->limits.shm, 01777 },
		{ SANDBOX_WORKSPACE, launch->limits.disk, 0755 },
	};
	size_t count = 0;

	for (size_t i = 0; i < SCRATCH_MOUNTS; i++)
		if (!strings_contain(launch->mount_paths, all[i].path))
			mounts[count++] = all[i];
	return count;
}
