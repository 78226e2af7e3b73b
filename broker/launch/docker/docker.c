/* The docker and podman backends: one container for each sandbox. Runs in a launcher. */
#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "broker/launch/cpu.h"
#include "broker/launch/directory.h"
#include "broker/launch/disk/disk.h"
#include "broker/launch/docker/host.h"
#include "broker/launch/docker/pull.h"
#include "broker/launch/docker/settings.h"
#include "broker/launch/mounts/mounts.h"
#include "broker/launch/mounts/sources.h"
#include "broker/launch/relay.h"
#include "common/base/units.h"
#include "common/wire/identity.h"

#define SHORT_ID_LENGTH 12
#define EXIT_CAUSE_TIMEOUT_MS (2 * SECOND_MS)

/* By then the runner has copied the image's files, or the core has given it up. */
#define COPY_TIMEOUT_MS (2 * MINUTE_MS)

#define TICK_MAX_MS 10

/* Podman can be set to keep no events, and says nothing of it. */
#define IMAGE_CHECK_INTERVAL_MS (30 * SECOND_MS)

/* By our own name for the container, which holds even if the reply to `create` never came. */
#define CONTAINER_PATH(id, action) FORMAT("/containers/cordon-%s" action, (id))

/* `found` is the engine's description of a running container. */
#define PROCESS_PATH(found)                                                                        \
	FORMAT("/proc/%" JSON_INTEGER_FORMAT, json_integer_value(json_at((found), "State", "Pid")))

struct container {
	struct launch *launch; /* with the user as the container is to see it */
	uint64_t host_uid;
	struct engine engine;
	bool may_exist;
	bool may_come_late;      /* the engine may still be making it when we ask for its removal */
	json_t *image, *created; /* as the engine has described them */
	struct image_files files;
	int attached, handoff, image_events;
	uint64_t image_check_ms;  /* when to check the image though no event has come */
	int cpu_cgroup;           /* -1 until it is needed */
	uint64_t checked_unix_ms; /* when the mounts' sources last were */
};

static void report_launched(const struct container *container, uint64_t unenforced)
{
	/* Some warnings are harmless, so this is quoted only if attestation misses a limit. */
	const char *warning =
		json_string_value(json_array_get(json_at(container->created, "Warnings"), 0));

	launcher_launched(FORMAT("%.*s", ERROR_MESSAGE_MAX - 1,
				 warning ?: "`docker info` shows what the engine can limit"),
			  text_at(container->image, "Id"), unenforced);
}

/* The engine makes the start of the container's id its hostname. */
static int write_identity(const struct container *container, const char *directory,
			  struct error *err)
{
	const struct launch *launch = container->launch;
	const char *hostname = FORMAT("%.*s", SHORT_ID_LENGTH, text_at(container->created, "Id"));
	const struct identity_facts facts = { launch->uid,
					      launch->gid,
					      launch->limits.millicpus,
					      directories_of_launch(launch).home,
					      hostname,
					      container->files.accounts };

	return identity_write(directory, &facts, err);
}

static int create(struct container *container, const char *identity_dir, struct error *err)
{
	const struct launch *launch = container->launch;
	bool is_podman = container->engine.is_podman;
	AUTO_JSON json_t *settings = settings_for_container(
		launch, container->image, &container->files, identity_dir, is_podman, err);
	const char *path = FORMAT("/containers/create?name=cordon-%s", launch->id);
	struct engine_request request = { "POST", path, settings, .is_podmans_own = is_podman };

	/* The first time, Podman may copy the whole image to change its files' owners. */
	if (is_podman && settings_keep_id(launch)) {
		request.timeout_ms = IMAGE_WORK_MAX_MS;
		request.slow_work = "Podman is still preparing the image for this user";
		request.interruptible = true;
	}
	/* The coarse clock must pass the times of the placeholders that were just made. */
	if (runtime_is_gvisor(launch->runtime) && source_at(0))
		poll(NULL, 0, 2 * TICK_MAX_MS);
	container->checked_unix_ms = clock_ms(CLOCK_REALTIME_COARSE);
	/* A pull may have taken minutes. */
	if (!settings || sources_confirm(err) < 0)
		return -1;
	container->may_exist = true;

	int status = engine_call(&container->engine, request, &container->created, err);

	container->may_come_late = status < 0;
	if (status >= 400 && strstr(err->message, "bind source path"))
		error_append(err, "; the engine must see the same files as Cordon");
	if (status >= 400)
		host_explain_failure(&container->engine, err);
	if (!engine_succeeded(status))
		return -1;
	return write_identity(container, identity_dir, err);
}

static json_t *inspect(const struct container *container, uint64_t timeout_ms, struct error *err)
{
	const struct engine_request request = { "GET",
						CONTAINER_PATH(container->launch->id, "/json"),
						.interruptible = true, .timeout_ms = timeout_ms };
	json_t *found = NULL;

	engine_call(&container->engine, request, &found, err);
	return found;
}

/* -1 unless it is the container's own: the engine may see other pids than we do. */
static int inspected_open_cgroup(const json_t *container, const char *controller)
{
	char path[PATH_MAX];

	if (cgroup_of(PROCESS_PATH(container), cgroup_is_v2() ? "" : controller, path) < 0 ||
	    !strstr(path, json_text_or(container, "Id", "?")))
		return -1;
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/*
 * Under gVisor the runner sees gVisor's kernel, so the limits on that are attested from outside.
 * Fails if the container's process is not what the runtime's name says. For gVisor, it sets a bit
 * for each enum limit that its cgroup lacks.
 */
static int attest_gvisor(const struct launch *launch, const json_t *container, uint64_t *unenforced,
			 struct error *err)
{
	const char *process = PROCESS_PATH(container);
	char program[32];
	bool is_seen = file_read_text(AT_FDCWD, FORMAT("%s/cmdline", process), program,
				      sizeof(program)) == 0;
	bool is_gvisor = is_seen && streq(program, "runsc-sandbox");

	if (!runtime_is_gvisor(launch->runtime))
		return !is_gvisor ? 0
				  : error_set(err, ERR_UNAVAILABLE,
					      "runtime: \"%s\" is gVisor, so its name needs runsc "
					      "or gvisor in it",
					      launch->runtime);
	if (!is_seen)
		return error_sys(err,
				 "the sandbox failed attestation: its gVisor cannot be seen in %s",
				 process);
	if (!is_gvisor)
		return error_set(
			err, ERR_UNAVAILABLE,
			"the sandbox failed attestation: the engine's runtime \"%s\" is not gVisor",
			launch->runtime);

	bool is_v2 = cgroup_is_v2();
	AUTO_FD int memory = inspected_open_cgroup(container, "memory");
	AUTO_FD int cpu = inspected_open_cgroup(container, "cpu");
	AUTO_FD int pids = inspected_open_cgroup(container, "pids");
	struct limits wanted = launch->limits;

	wanted.pids = settings_host_pids(launch);
	*unenforced = unenforced_in_cgroup(
		&wanted, cgroup_read_limits((struct cgroup_dirs){ memory, cpu, pids, is_v2 }));
	return 0;
}

/* A runner cannot tell what started it, so it is not set up until this has passed. */
static int confirm_runtime(struct container *container, struct error *err)
{
	const struct launch *launch = container->launch;
	AUTO_JSON json_t *found = inspect(container, 0, err);
	uint64_t unenforced = 0;

	if (!found)
		return -1;
	if (!streq(text_at(found, "HostConfig", "Runtime"), launch->runtime))
		return error_set(
			err, ERR_UNAVAILABLE,
			"the sandbox failed attestation: the engine did not use the runtime \"%s\"",
			launch->runtime);
	if (attest_gvisor(launch, found, &unenforced, err) < 0 ||
	    (runtime_is_gvisor(launch->runtime) &&
	     sources_confirm_unmoved(container->checked_unix_ms, err) < 0))
		return -1;
	report_launched(container, unenforced);
	return 0;
}

static int attach_and_start(struct container *container, struct error *err)
{
	const char *id = container->launch->id;
	const struct engine_request attach = {
		"POST", CONTAINER_PATH(id, "/attach?stream=1&stdin=1&stdout=1&stderr=1"),
		.upgrade = true, .interruptible = true
	};
	const struct engine_request start = { "POST", CONTAINER_PATH(id, "/start"),
					      .timeout_ms = MINUTE_MS };

	if (!*container->launch->runtime)
		report_launched(container, 0);
	if ((container->attached = engine_connect(&container->engine, attach, err)) < 0)
		return -1;

	int status = engine_call(&container->engine, start, NULL, err);

	if (status >= 400)
		host_explain_failure(&container->engine, err);
	if (!engine_succeeded(status))
		return -1;
	return *container->launch->runtime ? confirm_runtime(container, err) : 0;
}

/*
 * The engine's relay passes every message through two more processes, which costs a short job a
 * quarter of its time. So the container is given a socket to connect to, once, and its runner gets
 * the core's stream itself in reply. Where that fails, as across a VM or with userns-remap, the
 * runner says so on standard output and the relay is used.
 */
static int open_handoff(const char *directory, struct error *err)
{
	AUTO_FD int dir = open(directory, O_PATH | O_CLOEXEC);
	AUTO_FD int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	/* By way of the descriptor, since the directory's path may be too long for a socket. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" HANDOFF_NAME, dir);
	if (dir < 0 || listener < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    chmod(address.sun_path, 0666) < 0 || listen(listener, 8) < 0)
		return error_sys(err, "make a socket in %s", directory);
	return fd_take(&listener);
}

/*
 * Without root, an engine gives the runner one of our subordinate uids. Its pid alone would not do,
 * since the engine may see other pids; but the kernel shows us the namespace of no stranger.
 */
static bool is_rootless_runner(const struct container *container, pid_t pid)
{
	bool is_ours =
		container->engine.is_ours && access(FORMAT("/proc/%d/ns/user", pid), F_OK) == 0;
	AUTO_JSON json_t *found = is_ours ? inspect(container, 0, &(struct error){ 0 }) : NULL;

	return found && json_integer_value(json_at(found, "State", "Pid")) == pid;
}

/* Any local user can connect. One with the sandbox's uid could signal its processes anyway. */
static bool hand_off(const struct container *container)
{
	AUTO_FD int client = accept4(container->handoff, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return client >= 0 && getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
	       (peer.uid == container->host_uid || is_rootless_runner(container, peer.pid)) &&
	       fd_send(client, LAUNCHER_FD_STREAM) == 0;
}

/* Before the image is inspected, so that no change falls between. */
static void watch_image(struct container *container)
{
	const struct engine_request request = {
		"GET", "/events?filters=%7B%22type%22:%5B%22image%22%5D%7D", .interruptible = true
	};
	struct error ignored;

	container->image_check_ms = now_ms() + IMAGE_CHECK_INTERVAL_MS;
	container->image_events = engine_connect(&container->engine, request, &ignored);
}

/* Tells the core when the image's name no longer stands for the ID that a spare was made from. */
static void check_image(struct container *container, bool has_event)
{
	AUTO_JSON json_t *image = NULL;
	char events[16 * KIB];
	struct error err;

	/* An event's content is not needed, since the image is asked for its ID. */
	if (has_event && read(container->image_events, events, sizeof(events)) <= 0)
		fd_close(&container->image_events);
	container->image_check_ms = now_ms() + IMAGE_CHECK_INTERVAL_MS;
	/* An engine that cannot answer has said nothing, and is asked again later. */
	if (pull_inspect(&container->engine, container->launch->image, &image, &err) != 404 &&
	    (!json_at(image, "Id") || streq(text_at(image, "Id"), text_at(container->image, "Id"))))
		return;
	launcher_outdated();
	fd_close(&container->image_events);
	container->image_check_ms = UNLIMITED;
}

static int make_files(struct container *container, const char *directory, struct error *err)
{
	if (mknod(FORMAT("%s/" BLANK_NAME, directory), S_IFREG | 0444, 0) < 0)
		return error_sys(err, "make a file in %s", directory);
	if ((container->handoff = open_handoff(directory, err)) < 0)
		return -1;
	if (write_identity(container, directory, err) < 0)
		return -1;
	host_label_for_containers(FORMAT("%s/" BLANK_NAME, directory));
	for (size_t i = 0; i < IDENTITY_FILES; i++)
		host_label_for_containers(FORMAT("%s/%s", directory, identity_name(i)));
	return 0;
}

static int find_images_files(struct container *container, const char *directory, struct error *err)
{
	container->may_exist =
		image_files_find(&container->files, &container->engine, container->launch,
				 container->image, directory, err) < 0;
	container->may_come_late = container->files.may_come_late;
	return container->may_exist ? -1 : 0;
}

/* The directory's files need their names only until the container has mounted them. */
static int start(struct container *container, struct error *err)
{
	struct launch *launch = container->launch;
	const char *directory = FORMAT("%s/%s", launch->temporary_dir, LAUNCH_NAME(launch));

	if (engine_init(&container->engine, launch, err) < 0 ||
	    (!*launch->registry_auth && launcher_drop_for_cleanup(launch, err) < 0))
		return -1;
	/* There any other uid, even one with our number, is a stranger to our files. */
	if (launch->uid == geteuid() && host_has_our_rootless_docker(&container->engine))
		launch->uid = launch->gid = 0;
	if (launch->may_be_spare)
		watch_image(container);
	if (!(container->image = pull_if_missing(&container->engine, launch, err)) ||
	    (*launch->registry_auth && launcher_drop_for_cleanup(launch, err) < 0))
		return -1;
	if (mkdir(directory, 0755) < 0)
		return error_sys(err, "make %s", directory);

	bool started = find_images_files(container, directory, err) == 0 &&
		       make_files(container, directory, err) == 0 &&
		       create(container, directory, err) == 0 &&
		       attach_and_start(container, err) == 0;

	directory_remove(directory, &(struct error){ 0 });
	disk_withdraw();
	return started ? 0 : -1;
}

/* AutoRemove takes the container's state with it, but the engine remembers recent events. */
static void find_exit_cause(struct container *container, struct stderr_tail *tail,
			    struct error *cause)
{
	AUTO_REPLY struct engine_reply events = { .fd = -1 };
	const char *path =
		FORMAT("/events?since=%" PRIu64 "&" ENGINE_FILTER("container", "%s"),
		       clock_ms(CLOCK_REALTIME) / SECOND_MS - 5, text_at(container->created, "Id"));
	const struct engine_request request = { "GET", path, .interruptible = true,
						.timeout_ms = EXIT_CAUSE_TIMEOUT_MS };
	bool saw_oom = false;
	int status = -1;

	if (engine_open(&container->engine, request, &events, cause) < 0 && !events.status) {
		error_prefix(cause, "the sandbox was lost with its engine");
		return;
	}
	for (int count = 0; count < 1000; count++) {
		AUTO_JSON json_t *event = NULL;

		if (engine_next_value(&events, &event, cause) <= 0)
			break;

		const char *action = text_at(event, "Action");
		const json_t *attributes = json_at(event, "Actor", "Attributes");

		saw_oom |= streq(action, "oom");
		if (streq(action, "die"))
			status = (int)strtol(json_text_or(attributes, "exitCode", "-1"), NULL, 10);
		if (streq(action, "destroy"))
			break;
	}
	launcher_explain_end(container->launch, status, saw_oom, tail, cause);
	if (container->engine.is_podman && status == 128 + SIGKILL && !saw_oom)
		error_append(cause,
			     "; Podman does not say whether it ran out of memory (memory: %s)",
			     QUANTITY(UNIT_BYTES, container->launch->limits.memory));
}

static void lend_cpu(struct container *container)
{
	if (container->cpu_cgroup < 0) {
		AUTO_JSON json_t *found =
			inspect(container, EXIT_CAUSE_TIMEOUT_MS, &(struct error){ 0 });

		container->cpu_cgroup = inspected_open_cgroup(found, "cpu");
	}
	cpu_lend(container->cpu_cgroup);
}

static void wait_for_end(struct container *container, struct error *cause)
{
	AUTO_FD int cpu_requests = cpu_open_requests();
	struct demuxer demuxer = { 0 };
	enum wait_result result = relay_start(container->attached, &demuxer);
	uint64_t copied_ms = container->files.hidden.count ? now_ms() + COPY_TIMEOUT_MS : UNLIMITED;
	bool is_relayed = false;

	while (result == WAIT_READY) {
		/* Until the runner asks for the relay, the core's bytes stay in the stream. */
		is_relayed |= demuxer.was_greeted && container->handoff >= 0;
		if (is_relayed)
			fd_close(&container->handoff);

		struct pollfd fds[] = { [RELAY_FDS] = { container->handoff, POLLIN },
					{ container->image_events, POLLIN },
					{ cpu_requests, POLLIN } };

		if ((result = relay_step(fds, COUNT(fds), MIN(container->image_check_ms, copied_ms),
					 is_relayed)) != WAIT_READY)
			break;
		if (now_ms() >= copied_ms) {
			image_files_empty(&container->files);
			copied_ms = UNLIMITED;
		}
		if (fds[RELAY_FDS].revents && hand_off(container)) {
			fd_close(&container->handoff);
			launcher_release_stream();
		}
		if (fds[RELAY_FDS + 1].revents || now_ms() >= container->image_check_ms)
			check_image(container, fds[RELAY_FDS + 1].revents);
		if (fds[RELAY_FDS + 2].revents && cpu_take_request(cpu_requests))
			lend_cpu(container);
	}
	launcher_stopped(cause);
	if (result != WAIT_ENDED)
		return;
	find_exit_cause(container, &demuxer.tail, cause);
	/* The runtime has complained, and the runner never ran. */
	if (container->handoff >= 0 && *demuxer.tail.text)
		host_explain_failure(&container->engine, cause);
}

/* Returns 1 once it is gone, or 0 if it was not there. */
static int remove_container(const struct engine *engine, const char *id, struct error *err)
{
	const struct engine_request removal = { "DELETE", CONTAINER_PATH(id, "?force=1&v=1") };
	const struct engine_request wait = { "POST",
					     CONTAINER_PATH(id, "/wait?condition=removed") };
	AUTO_JSON json_t *outcome = NULL;
	int status = engine_call(engine, removal, NULL, err);

	if (status == 404)
		return 0;
	/* AutoRemove got there first. Wait for it, so that "removed" means gone. */
	if (status == 409)
		status = engine_call(engine, wait, &outcome, err);
	return engine_succeeded(status) || status == 404 ? 1 : -1;
}

static void run(struct launch *launch, struct error *cause)
{
	struct container container = { .launch = launch,
				       .host_uid = launch->uid,
				       .files = { .hidden = directories_of_launch(launch),
						  .archives = { -1, -1, -1, -1 } },
				       .attached = -1,
				       .handoff = -1,
				       .image_events = -1,
				       .image_check_ms = UNLIMITED,
				       .cpu_cgroup = -1 };
	const char *name = FORMAT("container cordon-%s", launch->id);
	struct error trouble;

	if (mounts_check(launch, cause) < 0 || disk_provide(launch, cause) < 0)
		return;
	if (start(&container, cause) == 0)
		wait_for_end(&container, cause);
	json_decref(container.image);
	json_decref(container.created);
	image_files_done(&container.files);
	fd_close(&container.image_events);
	fd_close(&container.attached);
	fd_close(&container.handoff);
	fd_close(&container.cpu_cgroup);
	launcher_ended(cause);
	if (container.may_exist && remove_container(&container.engine, launch->id, &trouble) < 0)
		launcher_left_behind(name, trouble.message);
	else if (container.may_come_late)
		launcher_left_behind(name, "the engine may still be making it");
	engine_done(&container.engine);
}

static json_t *describe(struct launch *launch)
{
	AUTO_JSON json_t *image = json_pack("{ss}", "Id", launch->image);
	const char *directory = FORMAT("%s/%s", launch->temporary_dir, LAUNCH_NAME(launch));
	struct error err;

	if (disk_add_mounts(launch, &err) < 0)
		return NULL;
	return json_pack("{ss? so}", "socket", launch->socket, "container",
			 settings_for_container(launch, image, &(struct image_files){ 0 },
						directory, backend_is_podman(launch->backend),
						&err));
}

/* Those of one kind that have the server's label. */
static json_t *list_ours(const struct engine *engine, const char *kind, const char *server_id,
			 struct error *err)
{
	const char *path =
		FORMAT("%s?all=1&" ENGINE_FILTER("label", "cordon.server=%s"), kind, server_id);
	json_t *list = NULL;

	engine_call(engine, (struct engine_request){ "GET", path }, &list, err);
	return list;
}

static bool is_leftover(const json_t *listed, const char *server_id)
{
	return streq(text_at(listed, "Labels", "cordon.server"), server_id) &&
	       lock_is_free(text_at(listed, "Labels", "cordon.sandbox"));
}

/* Docker, when it starts again, removes our containers but not their volumes. */
static int sweep_volumes(const struct engine *engine, const char *server_id, struct error *err)
{
	AUTO_JSON json_t *list = list_ours(engine, "/volumes", server_id, err);
	json_t *volume;
	size_t index;

	json_array_foreach(json_object_get(list, "Volumes"), index, volume) {
		const char *path = FORMAT("/volumes/%s", text_at(volume, "Name"));

		if (is_leftover(volume, server_id))
			engine_call(engine, (struct engine_request){ "DELETE", path }, NULL, err);
	}
	return list ? 0 : -1;
}

static int sweep_containers(const struct engine *engine, const char *server_id, struct error *err)
{
	AUTO_JSON json_t *list = list_ours(engine, "/containers/json", server_id, err);
	json_t *container;
	size_t index;
	int result = list ? 0 : -1;

	json_array_foreach(list, index, container) {
		const char *id = text_at(container, "Labels", "cordon.sandbox");
		const char *name =
			json_string_value(json_array_get(json_at(container, "Names"), 0));

		/* Labels pass into an image that is committed from a sandbox, and from it to
		 * others' containers. */
		if (!is_leftover(container, server_id) ||
		    !streq(name ?: "", FORMAT("/cordon-%s", id)))
			continue;

		int removed = remove_container(engine, id, err);

		if (removed < 0)
			result = error_prefix(err, "container cordon-%s", id);
		else if (removed)
			launcher_progress(FORMAT("container cordon-%s", id));
	}
	return result;
}

static int sweep(const struct launch *spec, struct error *err)
{
	AUTO_ENGINE struct engine engine = { 0 };

	if (engine_init(&engine, spec, err) < 0 || launcher_drop_for_cleanup(spec, err) < 0)
		return -1;
	if (sweep_containers(&engine, spec->server_id, err) == 0 &&
	    (spec->backend != BACKEND_DOCKER || sweep_volumes(&engine, spec->server_id, err) == 0))
		return 0;
	/* The core takes ERR_UNAVAILABLE for an engine that is away, and this one has answered. */
	err->code = ERR_CONFLICT;
	return -1;
}

const struct backend_driver docker_driver = { run, mounts_release, describe, sweep };
