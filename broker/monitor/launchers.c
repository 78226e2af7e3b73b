#include "broker/monitor/launchers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/monitor/children.h"
#include "broker/monitor/logger.h"
#include "broker/monitor/monitor.h"
#include "broker/monitor/persons.h"
#include "broker/monitor/ports.h"
#include "broker/policy/spec.h"
#include "common/base/process.h"
#include "common/wire/journal.h"

/* Removals may lag behind, and sweepers count too. */
#define LAUNCHERS_MAX ((size_t)3 * SANDBOXES_MAX)
#define STOP_TIMEOUT_MS (2 * MINUTE_MS)

struct launcher {
	struct child child; /* first, so that the one can stand for the other */
	TAILQ_ENTRY(launcher) entry;
	char id[ID_LENGTH + 1], profile[NAME_MAX_LENGTH + 1]; /* with no sandbox, no profile */
	struct launcher_state state;
	struct ports ports;
};

static TAILQ_HEAD(, launcher) launchers = TAILQ_HEAD_INITIALIZER(launchers);

static struct launcher *find(const char *id)
{
	struct launcher *launcher;

	TAILQ_FOREACH(launcher, &launchers, entry)
		if (streq(launcher->id, id))
			break;
	return launcher;
}

static bool is_uid_ours(uint64_t uid)
{
	const struct launcher *launcher;

	TAILQ_FOREACH(launcher, &launchers, entry)
		if (launcher->state.uid == uid)
			return true;
	return false;
}

static int lock_uid(uint64_t uid, short type)
{
	return fcntl((int)server.uids_fd, F_SETLK,
		     &(struct flock){ .l_type = type, .l_start = (off_t)uid, .l_len = 1 });
}

/*
 * The servers of one account lock each uid's byte of one file. Any account that could open it could
 * take them all. It is in memory, where nothing stalls.
 */
static int open_uids(struct error *err)
{
	char path[PATH_MAX] = ROOTS_UIDS_FILE;
	struct stat status;

	if (server.uids_fd)
		return 0;
	if (geteuid() != 0)
		path_format(path, "/dev/shm/cordon-uids-%u", geteuid());

	AUTO_FD int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "open %s, by which servers share out uids", path);
	if (status.st_uid != geteuid())
		return error_set(err, ERR_UNAVAILABLE, "%s is another account's; remove it", path);
	server.uids_fd = (uint64_t)fd_take(&fd);
	return 0;
}

/* The range's first uid is the supervisor's. A pod's is not this host's, so it has no lock. */
static int take_uid(struct spec *spec, struct uid_range range, struct error *err)
{
	uint64_t count = range.last - range.first, start = randombytes_uniform((uint32_t)count);
	bool is_here = spec->config.backend != BACKEND_KUBERNETES;

	if (is_here && open_uids(err) < 0)
		return -1;
	for (uint64_t i = 0; i < count; i++) {
		uint64_t uid = spec->uid = spec->gid = range.first + 1 + (start + i) % count;

		if ((uid < PROXY_UID || uid > CORE_UID) && !is_uid_ours(uid) &&
		    (!is_here || lock_uid(uid, F_WRLCK) == 0))
			return 0;
	}
	return error_set(err, ERR_UNAVAILABLE, "uid_range: all %" PRIu64 " are in use", count);
}

static void release_uid(uint64_t uid)
{
	if (server.uids_fd && !is_uid_ours(uid))
		lock_uid(uid, F_UNLCK);
}

static void close_held(uint64_t *fd)
{
	loop_interrupt_closes();
	if (*fd)
		close((int)*fd);
	*fd = 0;
}

static void stop(struct launcher *launcher)
{
	/* The core has the socket too, and may still read from it. */
	if (launcher->state.control_fd)
		shutdown((int)launcher->state.control_fd, SHUT_WR);
	close_held(&launcher->state.control_fd);
	close_held(&launcher->state.stream_fd);
	ports_withdraw(&launcher->ports, NULL);
	launcher->state.is_stopping = true;
	child_limit(&launcher->child, STOP_TIMEOUT_MS);
}

/* We hold the launcher's own end of the control socket, so the core sees it close only now. */
static void on_exit_of(struct child *child, int status UNUSED)
{
	struct launcher *launcher = (struct launcher *)child;

	TAILQ_REMOVE(&launchers, launcher, entry);
	stop(launcher);
	release_uid(launcher->state.uid);
	close_held(&launcher->state.far_control_fd);
	free(launcher);
}

static struct launcher *add(const char *id, struct launcher_state state, struct error *err)
{
	struct launcher *launcher = malloc(sizeof(*launcher));

	if (!launcher) {
		error_no_memory(err);
		return NULL;
	}
	*launcher = (struct launcher){ .child.on_exit = on_exit_of, .state = state };
	snprintf(launcher->id, sizeof(launcher->id), "%s", id);
	snprintf(launcher->profile, sizeof(launcher->profile), "%s", state.profile);
	launcher->state.profile = launcher->profile;
	TAILQ_INSERT_TAIL(&launchers, launcher, entry);
	return launcher;
}

static struct msg describe(const struct launcher *launcher)
{
	return (struct msg){ .type = MSG_LAUNCHER,
			     .sandbox = launcher->id,
			     .launcher = launcher->state };
}

static void tell_core(const struct launcher *launcher, uint64_t id)
{
	link_attach_fd(core, (int)launcher->state.control_fd);
	link_attach_fd(core, (int)launcher->state.stream_fd);
	monitor_answer(id, describe(launcher));
}

/* It waits in the stream, ahead of whatever the core sends, so the core has no say in it. */
static int send_setup(int stream, const struct setup *setup, struct error *err)
{
	AUTO_BUFFER struct buffer frame = { 0 };

	if (msg_encode(&(struct msg){ MSG_SETUP, .setup = *setup }, &frame, err) < 0)
		return -1;
	if (buffer_size(&frame) > DATA_MAX)
		setsockopt(stream, SOL_SOCKET, SO_SNDBUF, &(int){ FRAME_MAX }, sizeof(int));
	if (send(stream, buffer_bytes(&frame), buffer_size(&frame), MSG_DONTWAIT) !=
	    (ssize_t)buffer_size(&frame))
		return error_set(
			err, ERR_TOO_LARGE,
			"env: the profile's %zu bytes are over what net.core.wmem_max allows",
			buffer_size(&frame));
	return 0;
}

/* A sweeper and a copier have no `setup`, and only a copier has a `source`. */
static int spawn(const struct msg *request, const struct launch *launch, const struct setup *setup,
		 int source, struct launcher_state state, struct error *err)
{
	AUTO_FD int spec = journal_new(&(struct msg){ MSG_LAUNCH, .launch = *launch }, 1, err);
	AUTO_FD int far_control = -1;
	AUTO_FD int far_stream = -1;
	AUTO_FD int control = process_socket_pair(SOCK_STREAM, &far_control, err);
	AUTO_FD int stream = process_socket_pair(SOCK_STREAM, &far_stream, err);
	const char *mode = setup ? "--launch" : source < 0 ? "--sweep" : "--copy";
	int fds[] = { spec,
		      -1,
		      logger_stderr,
		      [LAUNCHER_FD_CONTROL] = far_control,
		      [LAUNCHER_FD_STREAM] = far_stream,
		      [LAUNCHER_FD_CLAIMS] = (int)server.claims_fd,
		      [LAUNCHER_FD_PARTS] = source };
	struct launcher *launcher;

	if (spec < 0 || control < 0 || stream < 0 ||
	    (setup && send_setup(stream, setup, err) < 0) ||
	    !(launcher = add(launch->id, state, err)))
		return -1;
	if (child_start(&launcher->child, PROGRAM_LAUNCHER + (enum program)launch->backend,
			(const char *[]){ mode, BUILD_FINGERPRINT, NULL }, fds, COUNT(fds),
			err) < 0) {
		on_exit_of(&launcher->child, 0);
		return -1;
	}
	launcher->state.pid = (uint64_t)launcher->child.pid;
	launcher->state.control_fd = fd_inherit(fd_take(&control));
	launcher->state.far_control_fd = fd_inherit(fd_take(&far_control));
	launcher->state.stream_fd = fd_inherit(fd_take(&stream));
	tell_core(launcher, request->id);
	return 0;
}

/* All ids become names of files and containers. */
static int check_ids(const struct start *start, struct error *err)
{
	const char *workspace = start->workspace_id ?: "";

	if (!text_is_id(start->id) || find(start->id) ||
	    (*workspace && (!text_is_id(workspace) || !*server.workspaces_dir)))
		return error_set(err, ERR_INVALID, "the sandbox's id cannot be used");
	for (size_t i = 0; i < start->layers.count; i++)
		if (!text_is_id(start->layers.items[i]) || !server.keeps_state)
			return error_set(err, ERR_INVALID, "the snapshot's id cannot be used");
	if (children_count(1 << PROGRAM_LAUNCHER) >= LAUNCHERS_MAX)
		return error_set(err, ERR_UNAVAILABLE, "too many sandboxes are being removed");
	return 0;
}

/* The core shares the host out among tenants. This holds it to the whole. */
static int check_room(const struct launcher_state *wanted, struct error *err)
{
	const uint64_t *limits = policy->host_limits;
	uint64_t count = 1, memory = wanted->memory, millicpus = wanted->millicpus;
	const struct launcher *launcher;

	TAILQ_FOREACH(launcher, &launchers, entry)
		if (*launcher->profile && !launcher->state.is_stopping) {
			count++;
			memory += launcher->state.memory;
			millicpus += launcher->state.millicpus;
		}
	if (count > limits[COUNTER_SANDBOXES] ||
	    (wanted->memory && memory > limits[COUNTER_MEMORY]) ||
	    (wanted->millicpus && millicpus > limits[COUNTER_MILLICPUS]))
		return error_set(err, ERR_UNAVAILABLE, "the host is full; try again later");
	return 0;
}

int launchers_start(const struct msg *request, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct spec spec = { &server, policy, &request->start };
	const struct sandbox_config *config = &spec.config;
	struct setup setup;
	struct uid_range range;
	struct launch launch;

	if (request->start.generation != policy->saved.generation)
		return error_set(err, ERR_UNAVAILABLE, "the policy has changed; try again");
	if (check_ids(&request->start, err) < 0 ||
	    decide_start(policy, &request->start, &spec.config, err) < 0 ||
	    !(spec.person = persons_check(request, err)))
		return -1;

	struct launcher_state state = {
		.profile = config->profile->name,
		.memory = config_need(config->backend, &config->limits, COUNTER_MEMORY),
		.millicpus = config_need(config->backend, &config->limits, COUNTER_MILLICPUS),
	};
	int needs_uid = check_room(&state, err) < 0 ? -1 : spec_choose_user(&spec, &range, err);

	if (needs_uid < 0 || (needs_uid && take_uid(&spec, range, err) < 0))
		return -1;
	state.uid = spec.uid;
	state.gid = spec.gid;
	if (spec_launch(&spec, &arena, &launch, err) < 0 ||
	    spec_setup(&spec, &arena, &setup, err) < 0 ||
	    spawn(request, &launch, &setup, -1, state, err) < 0) {
		release_uid(spec.uid);
		return -1;
	}
	return 0;
}

/* With no profile, it sweeps the host. */
int launchers_start_sweeper(const struct msg *request, struct error *err)
{
	const struct profile *profile = policy_profile(policy, request->start.profile);
	struct launch launch = { .backend = BACKEND_LOCAL,
				 .id = request->start.id,
				 .server_id = server.id,
				 .state_dir = server.state_dir,
				 .workspaces_dir = server.workspaces_dir,
				 .temporary_dir = server.temporary_dir };

	if (profile && backend_has_images(profile->backend)) {
		launch.backend = profile->backend;
		launch.socket = spec_socket(policy, profile, profile->backend);
		launch.pod.cluster = profile->pod.cluster;
	}
	if (check_ids(&request->start, err) < 0)
		return -1;
	return spawn(request, &launch, NULL, -1, (struct launcher_state){ .profile = "" }, err);
}

/* The sandbox's launcher is our child and not yet reaped, so its pid is nobody else's. */
int launchers_start_copier(const struct msg *request, struct error *err)
{
	const struct launcher *launcher = find(request->sandbox);
	const struct launch launch = { BACKEND_LOCAL, request->start.id,
				       .state_dir = server.state_dir, .copy = request->start.copy };

	if (!launcher || !text_is_id(launch.copy.snapshot_id) || !server.keeps_state)
		return error_set(err, ERR_CONFLICT,
				 "the sandbox has ended, or can have no snapshot");
	if (check_ids(&request->start, err) < 0)
		return -1;

	AUTO_FD int source = open(FORMAT("/proc/%d", launcher->child.pid), O_PATH | O_CLOEXEC);

	return source < 0 ? error_sys(err, "find the sandbox's launcher")
			  : spawn(request, &launch, NULL, source,
				  (struct launcher_state){ .profile = "" }, err);
}

/* These three may cross the launcher's end. */
int launchers_stop(const struct msg *request, struct error *err UNUSED)
{
	struct launcher *launcher = find(request->sandbox);

	if (launcher)
		stop(launcher);
	return 0;
}

int launchers_lend_cpu(const struct msg *request, struct error *err UNUSED)
{
	const struct launcher *launcher = find(request->sandbox);

	if (launcher)
		kill(launcher->child.pid, SIGNAL_RUNNER_IS_LATE);
	return 0;
}

int launchers_withdraw(const struct msg *request, struct error *err UNUSED)
{
	struct launcher *launcher = find(request->sandbox);

	if (launcher)
		ports_withdraw(&launcher->ports, request);
	return 0;
}

int launchers_publish(const struct msg *request, struct error *err)
{
	struct launcher *launcher = find(request->sandbox);
	const struct profile *profile = launcher ? policy_profile(policy, launcher->profile) : NULL;

	if (!profile || launcher->state.is_stopping)
		return error_set(err, ERR_CONFLICT, "the sandbox has ended");
	return ports_publish(&launcher->ports, profile->ports, request, err);
}

void launchers_stop_all(void)
{
	struct launcher *launcher;

	TAILQ_FOREACH(launcher, &launchers, entry)
		stop(launcher);
}

void launchers_tell_core(void)
{
	const struct launcher *launcher;
	const struct port *port;

	TAILQ_FOREACH(launcher, &launchers, entry) {
		if (!launcher->state.is_stopping)
			tell_core(launcher, 0);
		LIST_FOREACH(port, &launcher->ports, entry)
			port_tell_core(&port->published, 0);
	}
}

int launchers_save(int journal, uint64_t *offset, struct error *err)
{
	const struct launcher *launcher;
	const struct port *port;
	int failed = 0;

	TAILQ_FOREACH(launcher, &launchers, entry) {
		failed |= journal_write(journal, offset, (struct msg[]){ describe(launcher) }, err);
		LIST_FOREACH(port, &launcher->ports, entry)
			failed |= journal_write(journal, offset, &port->published, err);
	}
	return failed;
}

int launchers_restore(const struct msg *saved, struct error *err)
{
	if (saved->type == MSG_PUBLISHED)
		return ports_add(&find(saved->sandbox)->ports, saved, err);

	struct launcher *launcher = add(saved->sandbox, saved->launcher, err);

	if (!launcher || child_adopt(&launcher->child, (pid_t)saved->launcher.pid, err) < 0)
		return -1;
	if (launcher->state.is_stopping)
		stop(launcher);
	return 0;
}
