/* The docker and podman backends: one container for each sandbox. Runs in a launcher. */
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>

#include "broker/launch/claim.h"
#include "broker/launch/cpu.h"
#include "broker/launch/directory.h"
#include "broker/launch/disk/disk.h"
#include "broker/launch/docker/door.h"
#include "broker/launch/docker/gvisor.h"
#include "broker/launch/docker/inspected.h"
#include "broker/launch/docker/leftovers.h"
#include "broker/launch/docker/pull.h"
#include "broker/launch/docker/settings.h"
#include "broker/launch/docker/watch.h"
#include "broker/launch/mounts/mounts.h"
#include "broker/launch/mounts/sources.h"
#include "broker/launch/pump.h"
#include "common/base/units.h"
#include "common/wire/identity.h"

#define SHORT_ID_LENGTH 12
#define EXIT_CAUSE_TIMEOUT_MS (2 * SECOND_MS)

#define TICK_MAX_MS 10

struct container {
	const struct launch *launch;
	struct engine engine;
	char path[PATH_MAX]; /* of the last request */
	bool may_exist;
	bool may_come_late; /* the engine may still be making it when we ask for its removal */
	int door;
	char limit_hint[ERROR_MESSAGE_MAX];
	struct image_watch watch;
	int cpu_cgroup;           /* -1 until it is needed */
	uint64_t checked_unix_ms; /* when the mounts' sources last were */
};

/* By our own name for it, which holds even if the reply to `create` never came. */
static struct engine_request request_for(struct container *container, const char *method,
					 const char *action)
{
	path_format(container->path, "/containers/cordon-%s%s", container->launch->id, action);
	return (struct engine_request){ .method = method, .path = container->path };
}

static int create(struct container *container, const json_t *image, const char *identity_dir,
		  struct error *err)
{
	AUTO_JSON json_t *settings = settings_for_container(container->launch, image, identity_dir,
							    container->engine.is_podman, err);
	const struct engine_request request = { .method = "POST",
						.path = container->path,
						.body = settings,
						.is_podmans_own = container->engine.is_podman };
	AUTO_JSON json_t *created = NULL;

	/* The coarse clock must pass the times of the placeholders that were just made. */
	if (runtime_is_gvisor(container->launch->runtime) && source_at(0))
		poll(NULL, 0, 2 * TICK_MAX_MS);
	container->checked_unix_ms = clock_ms(CLOCK_REALTIME_COARSE);
	/* A pull may have taken minutes. */
	if (!settings || sources_confirm(err) < 0)
		return -1;
	path_format(container->path, "/containers/create?name=cordon-%s", container->launch->id);
	container->may_exist = true;

	int status = engine_call(&container->engine, request, &created, err);

	container->may_come_late = status < 0;
	if (!engine_succeeded(status))
		return !strstr(err->message, "bind source path")
			       ? -1
			       : error_append(err,
					      "; the engine must see the same files as Cordon");

	/* The engine has made the start of the container's id its hostname. */
	char hostname[SHORT_ID_LENGTH + 1];

	snprintf(hostname, sizeof(hostname), "%s", json_text_or(created, "Id", ""));
	if (identity_write(identity_dir, container->launch->uid, container->launch->gid, hostname,
			   err) < 0)
		return -1;

	/*
	 * Some warnings are harmless, so this is only quoted if attestation finds a limit
	 * missing.
	 */
	const char *warning =
		json_string_value(json_array_get(json_object_get(created, "Warnings"), 0));

	snprintf(container->limit_hint, sizeof(container->limit_hint), "%s",
		 warning ?: "`docker info` shows what the engine can limit");
	if (!container->launch->runtime[0])
		launcher_launched(container->limit_hint, json_text_or(image, "Id", ""), 0);
	return 0;
}

/* A runner cannot tell what started it, so it is not set up until this has passed. */
static int confirm_runtime(struct container *container, const json_t *image, struct error *err)
{
	const struct launch *launch = container->launch;
	AUTO_JSON json_t *found = NULL;
	uint64_t unenforced = 0;

	if (!engine_succeeded(engine_call(&container->engine,
					  request_for(container, "GET", "/json"), &found, err)))
		return -1;
	if (!streq(json_text_or(json_object_get(found, "HostConfig"), "Runtime", ""),
		   launch->runtime))
		return error_set(
			err, ERR_UNAVAILABLE,
			"the sandbox failed attestation: the engine did not use the runtime \"%s\"",
			launch->runtime);
	if (gvisor_attest(launch, found, &unenforced, err) < 0 ||
	    (runtime_is_gvisor(launch->runtime) &&
	     sources_confirm_unmoved(container->checked_unix_ms, err) < 0))
		return -1;
	launcher_launched(container->limit_hint, json_text_or(image, "Id", ""), unenforced);
	return 0;
}

static int attach_and_start(struct container *container, struct engine_reply *attached,
			    struct error *err)
{
	struct engine_request attach =
		request_for(container, "POST", "/attach?stream=1&stdin=1&stdout=1&stderr=1");

	attach.upgrade = attach.interruptible = true;
	if (engine_open(&container->engine, attach, attached, err) < 0)
		return -1;
	if (attached->status != 101)
		return engine_refusal(attached, err);

	struct engine_request start = request_for(container, "POST", "/start");

	start.timeout_ms = MINUTE_MS;
	return engine_succeeded(engine_call(&container->engine, start, NULL, err)) ? 0 : -1;
}

static int make_blank(const char *directory, struct error *err)
{
	char path[PATH_MAX];

	if (path_format(path, "%s/" BLANK_NAME, directory) < 0 ||
	    mknod(path, S_IFREG | 0444, 0) < 0)
		return error_sys(err, "make a file in %s", directory);
	return 0;
}

/* The directory's files need their names only until the container has mounted them. */
static int start(struct container *container, struct engine_reply *attached, struct error *err)
{
	const struct launch *launch = container->launch;
	AUTO_JSON json_t *image = NULL;
	char directory[PATH_MAX];

	if (engine_init(&container->engine, launch, err) < 0)
		return -1;
	if (launch->may_be_spare)
		image_watch_start(&container->watch, &container->engine, launch);
	if (!(image = pull_if_missing(&container->engine, launch, err)))
		return -1;
	snprintf(container->watch.id, sizeof(container->watch.id), "%s",
		 json_text_or(image, "Id", ""));
	if (path_format(directory, "%s/%s", launch->temporary_dir, claim_name()) < 0 ||
	    mkdir(directory, 0755) < 0)
		return error_sys(err, "make %s", directory);

	bool started = identity_write(directory, launch->uid, launch->gid, "", err) == 0 &&
		       make_blank(directory, err) == 0 &&
		       (container->door = door_open(directory, err)) >= 0 &&
		       create(container, image, directory, err) == 0 &&
		       attach_and_start(container, attached, err) == 0 &&
		       (!*launch->runtime || confirm_runtime(container, image, err) == 0);

	directory_remove(directory);
	disk_withdraw();
	return started ? 0 : -1;
}

/* AutoRemove takes the container's state with it, but the engine remembers recent events. */
static void hold_inquest(struct container *container, struct stderr_tail *words,
			 struct error *cause)
{
	AUTO_REPLY struct engine_reply events = { .fd = -1 };
	const struct engine_request request = { .method = "GET",
						.path = container->path,
						.interruptible = true,
						.timeout_ms = EXIT_CAUSE_TIMEOUT_MS };
	bool saw_oom = false;
	int status = -1;

	path_format(container->path,
		    "/events?since=%" PRIu64
		    "&filters=%%7B%%22container%%22:%%5B%%22cordon-%s%%22%%5D%%7D",
		    clock_ms(CLOCK_REALTIME) / SECOND_MS - 5, container->launch->id);
	if (engine_open(&container->engine, request, &events, cause) < 0) {
		error_prefix(cause, "the sandbox was lost with its engine");
		return;
	}
	for (int count = 0; count < 1000; count++) {
		AUTO_JSON json_t *event = NULL;

		if (engine_next_value(&events, &event, cause) <= 0)
			break;

		const char *action = json_text_or(event, "Action", "");
		const json_t *attributes =
			json_object_get(json_object_get(event, "Actor"), "Attributes");

		saw_oom |= streq(action, "oom");
		if (streq(action, "die"))
			status = (int)strtol(json_text_or(attributes, "exitCode", "-1"), NULL, 10);
		if (streq(action, "destroy"))
			break;
	}
	launcher_explain_end(container->launch, status, saw_oom, words, cause);
	if (container->engine.is_podman && status == 128 + SIGKILL && !saw_oom)
		error_append(cause,
			     "; Podman does not say whether it ran out of memory (memory: %s)",
			     QUANTITY(UNIT_BYTES, container->launch->limits.memory));
}

static int open_cpu_cgroup(void *context)
{
	struct container *container = context;
	struct engine_request inspect = request_for(container, "GET", "/json");
	AUTO_JSON json_t *found = NULL;
	struct error no_loan;

	inspect.interruptible = true;
	inspect.timeout_ms = EXIT_CAUSE_TIMEOUT_MS;
	if (container->cpu_cgroup < 0 &&
	    engine_succeeded(engine_call(&container->engine, inspect, &found, &no_loan)))
		container->cpu_cgroup = inspected_open_cgroup(found, "cpu");
	return fcntl(container->cpu_cgroup, F_DUPFD_CLOEXEC, 0);
}

static void run(struct launch *launch, struct error *cause)
{
	struct container container = {
		.launch = launch, .door = -1, .watch.events.fd = -1, .cpu_cgroup = -1
	};
	struct engine_reply attached = { .fd = -1 };
	struct demuxer demuxer = { 0 };
	struct error trouble;
	const char *why = NULL;

	if (mounts_check(launch, cause) < 0 || disk_provide(launch, cause) < 0)
		return;
	if (start(&container, &attached, cause) == 0) {
		error_set(cause, ERR_UNAVAILABLE, "the sandbox was stopped");
		cpu_offer(open_cpu_cgroup, &container);
		if (pump_run(attached.fd, buffer_slice(&attached.body), &container.door,
			     launch->uid, &demuxer, &container.watch))
			hold_inquest(&container, &demuxer.words, cause);
	}
	image_watch_stop(&container.watch);
	engine_reply_done(&attached);
	fd_close(&container.door);
	fd_close(&container.cpu_cgroup);
	launcher_ended(cause);
	if (container.may_exist &&
	    leftovers_remove_container(&container.engine, launch->id, &trouble) < 0)
		why = trouble.message;
	else if (container.may_come_late)
		why = "the engine may still be making it";
	if (why) {
		path_format(container.path, "container cordon-%s", launch->id);
		launcher_left_behind(container.path, why);
	}
	engine_done(&container.engine);
}

static json_t *describe(struct launch *launch)
{
	AUTO_JSON json_t *image = json_pack("{ss}", "Id", launch->image);
	char directory[PATH_MAX];
	struct error err;

	if (disk_add_mounts(launch, &err) < 0)
		return NULL;
	path_format(directory, "%s/cordon-%s-%s", launch->temporary_dir, launch->server_id,
		    launch->id);
	return json_pack("{ss? so}", "socket", launch->socket, "container",
			 settings_for_container(launch, image, directory,
						backend_is_podman(launch->backend), &err));
}

const struct backend_driver docker_driver = { run, mounts_release, describe, leftovers_sweep };
