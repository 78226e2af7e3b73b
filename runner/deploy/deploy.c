/*
 * The Docker tools. Each is a job in a VM that runs the `docker` command there, so none can do what
 * a job's shell could not. common/wire/tools.h has the form of their answers.
 */
#include <inttypes.h>
#include <mntent.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/statvfs.h>

#include "common/base/log.h"
#include "runner/deploy/bindings.h"

#define WARNING_PERCENT 85

static bool list_images(const struct tool_call *call)
{
	return say_output(command_do(
		call, "docker images",
		"--format=table {{.Repository}}:{{.Tag}}\t{{.ID}}\t{{.Size}}\t{{.CreatedAt}}"));
}

static bool list_containers(const struct tool_call *call)
{
	bool succeeded = say_output(command_do(
		call, call_number(call, "all") ? "docker ps --all" : "docker ps",
		"--format=table {{.ID}}\t{{.Image}}\t{{.Status}}\t{{.Ports}}\t{{.Names}}"));

	bindings_say_published(call);
	return succeeded;
}

static bool pull(const struct tool_call *call)
{
	const struct command *pulled = command_do(call, "docker pull -- @image", NULL);

	say("%s", strstr(pulled->output, "Digest: ") ?: pulled->output);
	return pulled->status == 0;
}

static bool is_taken(unsigned long port, bool is_udp)
{
	const struct sockaddr_in address = { AF_INET, htons((uint16_t)port) };
	AUTO_FD int fd = socket(AF_INET, (is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ !is_udp }, sizeof(int));
	return bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 &&
	       errno == EADDRINUSE;
}

/* Given only the container's, Docker chooses the VM's port. */
static void add_ports(struct command *run, const struct tool_call *call)
{
	size_t at = 0;
	char *rest;

	for (const char *each; (each = call_next(call, "ports", &at));) {
		unsigned long wanted = strtoul(each, &rest, 10);
		bool gives_way = *rest == ':' && is_taken(wanted, strstr(rest, "/udp"));

		if (*each)
			command_add(run, text_make("--publish=%s", gives_way ? rest + 1 : each));
	}
}

static bool stays_up(const struct tool_call *call, const char *id)
{
	poll(NULL, 0, SETTLING_MS);

	const struct command *state =
		command_do(call,
			   "docker container inspect "
			   "--format={{.State.Status}},{{.RestartCount}},{{.State.ExitCode}} --",
			   id);

	if (streq(state->output, "running,0,0"))
		return true;
	if (state->status != 0)
		return say_failure("It has ended already, and `rm` has removed it with its log.");
	if (after_prefix(state->output, "exited"))
		say("It has exited with code %s. The end of its log:",
		    strrchr(state->output, ',') + 1);
	else
		say("It has exited, and is being restarted until it is stopped. The end of its "
		    "log:");
	say_output(command_do(call, "docker logs --tail=40 --", id));
	return streq(state->output, "exited,0,0");
}

static bool start_container(const struct tool_call *call)
{
	bool detaches = call_number(call, "detach"), removes = call_number(call, "rm");
	struct command *run = command_new(call, "docker run --quiet --label=cordon.deploy=true",
					  detaches ? "--detach=true" : "--detach=false");

	command_add(run, removes ? "--rm=true" : "--rm=false");
	if (detaches && !removes && !*call_text(call, "restart"))
		command_add(run, "--restart=unless-stopped");
	command_extend(run, "--restart=$restart --name=$name --env=$env --memory=$memory", NULL);
	command_extend(run, "--volume=$volumes --network=$network --workdir=$workdir", NULL);
	add_ports(run, call);
	command_run(command_extend(run, "-- @image @command", NULL));
	if (run->status < 0 || run->status == EXIT_REFUSED || (detaches && run->status))
		return say_output(run);
	if (!detaches) {
		say_output(run);
		say("[exit code: %d]", run->status);
		return true;
	}

	/* A pull's progress comes before the id, and a warning may. */
	const char *id = strrchr(text_make("\n%s", run->output), '\n') + 1;

	say("Started container %.12s.", id);

	bool is_up = stays_up(call, id);

	bindings_report(call, "");
	return is_up;
}

static bool change_container(const struct tool_call *call)
{
	static const char *const verbs[TOOL_COUNT][2] = {
		[TOOL_DOCKER_STOP] = { "docker stop --time=10 --", "Stopped" },
		[TOOL_DOCKER_START] = { "docker start --", "Started" },
		[TOOL_DOCKER_RM] = { "docker rm --force --volumes --", "Removed" },
	};
	const char *id = call_text(call, "id"), *before = bindings_read(call);
	const struct command *change = command_do(call, verbs[call->tool][0], id);

	/* With --force, removing nothing is a success that only says so. */
	if (change->status != 0 || after_prefix(change->output, "Error"))
		return say_failure("%s", change->output);
	say("%s %s.", verbs[call->tool][1], id);

	bool is_well = call->tool != TOOL_DOCKER_START || stays_up(call, id);

	bindings_report(call, before);
	return is_well;
}

static bool show_logs(const struct tool_call *call)
{
	struct command *logs = command_new(call, "docker logs --tail=$tail",
					   call_number(call, "timestamps") ? "--timestamps" : NULL);

	command_run(command_extend(logs, "-- @id", NULL));
	say("%s", *logs->output ? logs->output : "[the log is empty]");
	return logs->status == 0;
}

static bool exec_in(const struct tool_call *call)
{
	const struct command *exec = command_do(call, "docker exec -- @id @command", NULL);

	say_output(exec);
	if (exec->status < 0 || after_prefix(exec->output, "Error response from daemon"))
		return false;
	say("[exit code: %d]", exec->status);
	return true;
}

static bool build(const struct tool_call *call)
{
	struct command *builder =
		command_new(call, "docker build --progress=plain --tag=@tag", NULL);
	const char *context = deploy_path(call, call_text(call, "context"));
	const char *file = call_text(call, "dockerfile"), *tag = call_text(call, "tag");
	const char *path = text_make("%s/%s", context, file);

	if (*file == '/' || access(path, F_OK) < 0)
		path = deploy_path(call, file);
	command_extend(builder, "--build-arg=$buildargs",
		       *file ? text_make("--file=%s", path) : NULL);
	command_add(builder, context);
	if (command_run(builder)->status != 0) {
		say("The build failed. The end of its log:");
		return say_output(builder);
	}
	say("Built %s, as %.19s.", tag,
	    command_do(call, "docker image inspect --format={{.Id}} --", tag)->output);
	return true;
}

static bool prune(const struct tool_call *call)
{
	return say_output(command_do(call, "docker system prune --force --all", NULL)) &&
	       (!call_number(call, "volumes") ||
		say_output(command_do(call, "docker volume prune --force --all", NULL)));
}

struct usage {
	uint64_t used, size;
};

/* How full the VM's disk is. */
static struct usage disk_usage(void)
{
	struct statvfs disk = { 0 };

	statvfs(SANDBOX_DOCKER_DISK, &disk);
	return (struct usage){ (disk.f_blocks - disk.f_bavail) * disk.f_frsize,
			       disk.f_blocks * disk.f_frsize };
}

/* The number after the label in one of the kernel's tables; or 0. */
static uint64_t kernel_counter(const char *path, const char *label)
{
	static char table[16 * KIB];
	const char *line = file_read_text(AT_FDCWD, path, table, sizeof(table)) < 0
				   ? NULL
				   : strstr(table, label);

	return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

/* By the table, since statfs() on 9p gives the type of the host's file system. */
static const char *workspace_mode(void)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	const char *mode = "on the VM's own disk";

	for (const struct mntent *mount; table && (mount = getmntent(table));)
		if (streq(mount->mnt_dir, SANDBOX_WORKSPACE) && streq(mount->mnt_type, "9p"))
			mode = hasmntopt(mount, "rw") ? "the host's folder, writable"
						      : "the host's folder, read-only";
	return mode;
}

static uint64_t memory_counter(const char *name)
{
	return kernel_counter("/proc/meminfo", name) * KIB;
}

static bool show_status(const struct tool_call *call)
{
	const struct command *info =
		command_do(call, "docker info",
			   "--format=Docker: {{.ServerVersion}}\nCPUs: {{.NCPU}}\n"
			   "Containers: {{.Containers}}, of which {{.ContainersRunning}} running\n"
			   "Images: {{.Images}}");
	const char *forwarded = call_text(call, "forwarded");

	say("The VM is running.");
	say_output(info);
	say("Memory: %" PRIu64 " MiB", memory_counter("MemTotal:") / MIB);
	say("Workspace: " SANDBOX_WORKSPACE " is %s", workspace_mode());
	say("Forwarded variables: %s", *forwarded ? forwarded : "none");
	say("Teardown: %s", call_text(call, "teardown"));
	bindings_say_published(call);
	return info->status == 0;
}

static void say_usage(const char *what, struct usage usage, const char *remedy)
{
	uint64_t percent = usage.used * 100 / MAX(usage.size, 1);

	say("%s: %" PRIu64 " of %" PRIu64 " MiB (%" PRIu64 "%%)", what, usage.used / MIB,
	    usage.size / MIB, percent);
	if (percent > WARNING_PERCENT)
		say("WARNING: that is nearly all. %s", remedy);
}

static bool show_resources(const struct tool_call *call)
{
	uint64_t total = memory_counter("MemTotal:");
	double load = 0;

	getloadavg(&load, 1);
	say_usage("Memory", (struct usage){ total - memory_counter("MemAvailable:"), total },
		  "Stop a container, or raise the profile's `memory`.");
	say_usage("Disk", disk_usage(), "Run docker_prune, or raise the profile's `disk`.");
	say("CPUs: %ld, with a load of %.2f\n", sysconf(_SC_NPROCESSORS_ONLN), load);
	if (!say_output(command_do(call, "docker system df", NULL)))
		return false;
	say("%s", "");
	return say_output(
		command_do(call, "docker stats --no-stream",
			   "--format=table {{.Name}}\t{{.CPUPerc}}\t{{.MemUsage}}\t{{.PIDs}}"));
}

/* The VM's kernel counts those of containers, builds and jobs alike. */
static uint64_t count_oom_kills(void)
{
	return kernel_counter("/proc/vmstat", "\noom_kill ");
}

static void name_shortages(const char *said, uint64_t earlier_kills)
{
	struct usage disk = disk_usage();

	if (count_oom_kills() > earlier_kills)
		say("[a process in the VM ran out of memory and was killed; docker_resources shows "
		    "what is in use]");
	if (disk.used > disk.size / 100 * 98 || strcasestr(said, "no space left on device"))
		say("[the VM's disk is full, or was; free some with docker_prune, or raise the "
		    "profile's `disk`]");
}

int tool_docker(const struct tool_call *call, struct error *err)
{
	static deploy_function *const functions[TOOL_COUNT] = {
		[TOOL_DOCKER_STATUS] = show_status,
		[TOOL_DOCKER_VERIFY] = deploy_verify,
		[TOOL_DOCKER_IMAGES] = list_images,
		[TOOL_DOCKER_PS] = list_containers,
		[TOOL_DOCKER_PULL] = pull,
		[TOOL_DOCKER_RUN] = start_container,
		[TOOL_DOCKER_LOGS] = show_logs,
		[TOOL_DOCKER_EXEC] = exec_in,
		[TOOL_DOCKER_BUILD] = build,
		[TOOL_DOCKER_INIT] = deploy_init,
		[TOOL_DOCKER_COMPOSE] = deploy_compose,
		[TOOL_DOCKER_STOP] = change_container,
		[TOOL_DOCKER_START] = change_container,
		[TOOL_DOCKER_RM] = change_container,
		[TOOL_DOCKER_CURL] = deploy_curl,
		[TOOL_DOCKER_RESOURCES] = show_resources,
		[TOOL_DOCKER_PRUNE] = prune,
	};
	uint64_t kills = count_oom_kills();
	char *text;
	size_t size;

	if (!functions[call->tool])
		return error_set(err, ERR_INVALID, "%s does not run in a sandbox",
				 tool_names[call->tool]);
	if (*call->cwd && path_enter(call->cwd) < 0)
		return error_sys(err, "enter %s", call->cwd);
	if (!(deploy_answer = open_memstream(&text, &size)))
		return error_no_memory(err);

	bool succeeded = functions[call->tool](call);

	fflush(deploy_answer);
	name_shortages(text, kills);
	if (fclose(deploy_answer) != 0)
		return error_no_memory(err);
	printf("%c%.*s%c", succeeded ? DEPLOY_TEXT : DEPLOY_FAILURE, (int)(size - (size > 0)), text,
	       '\0');
	return 0;
}
