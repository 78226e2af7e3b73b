/*
 * The Docker tools. Each is a job in a VM that runs the `docker` command there, so none can do what
 * a job's shell could not. common/wire/tools.h has the form of their answers.
 */
#include "runner/deploy/bindings.h"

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
	const struct command *pulled = command_do(call, "docker pull --", call_text(call, "image"));

	say("%s", strstr(pulled->output, "Digest: ") ?: pulled->output);
	return pulled->status == 0;
}

static bool show_logs(const struct tool_call *call)
{
	struct command *logs = command_new(call, "docker logs",
					   call_number(call, "timestamps") ? "--timestamps" : NULL);

	command_add_each(logs, "--tail=", "tail");
	command_add(logs, "--");
	command_add(logs, call_text(call, "id"));
	command_run(logs);
	say("%s", *logs->output ? logs->output : "[the log is empty]");
	return logs->status == 0;
}

static bool exec_in(const struct tool_call *call)
{
	struct command *exec = command_new(call, "docker exec --", call_text(call, "id"));

	command_add_words(exec, "command");
	say_output(command_run(exec));
	if (exec->status < 0 || after_prefix(exec->output, "Error response from daemon"))
		return false;
	say("[exit code: %d]", exec->status);
	return true;
}

static bool build(const struct tool_call *call)
{
	struct command *builder = command_new(call, "docker build --progress=plain", NULL);
	const char *context = deploy_path(call, call_text(call, "context"));
	const char *file = call_text(call, "dockerfile"), *tag = call_text(call, "tag");
	const char *in_context = text_make("%s/%s", context, file);

	command_add(builder, text_make("--tag=%s", tag));
	if (*file)
		command_add(builder,
			    text_make("--file=%s", *file != '/' && access(in_context, F_OK) == 0
							   ? in_context
							   : deploy_path(call, file)));
	command_add_each(builder, "--build-arg=", "buildargs");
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

/* The VM's kernel counts those of containers, builds and jobs alike. */
static uint64_t count_oom_kills(void)
{
	return deploy_kernel_counter("/proc/vmstat", "\noom_kill ");
}

static void name_shortages(const char *said, uint64_t earlier_kills)
{
	struct usage disk = deploy_disk();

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
		[TOOL_DOCKER_STATUS] = deploy_status,
		[TOOL_DOCKER_VERIFY] = deploy_verify,
		[TOOL_DOCKER_IMAGES] = list_images,
		[TOOL_DOCKER_PS] = list_containers,
		[TOOL_DOCKER_PULL] = pull,
		[TOOL_DOCKER_RUN] = deploy_start_container,
		[TOOL_DOCKER_LOGS] = show_logs,
		[TOOL_DOCKER_EXEC] = exec_in,
		[TOOL_DOCKER_BUILD] = build,
		[TOOL_DOCKER_INIT] = deploy_init,
		[TOOL_DOCKER_COMPOSE] = deploy_compose,
		[TOOL_DOCKER_STOP] = deploy_change_container,
		[TOOL_DOCKER_START] = deploy_change_container,
		[TOOL_DOCKER_RM] = deploy_change_container,
		[TOOL_DOCKER_CURL] = deploy_curl,
		[TOOL_DOCKER_RESOURCES] = deploy_resources,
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
