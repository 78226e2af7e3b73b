#include "supervisor/tools/catalog.h"

/* clang-format off */
#define PARAMETERS(...) (const struct parameter[]){ __VA_ARGS__, { 0 } }
#define NO_PARAMETERS (const struct parameter[]){ { 0 } }
#define PATH(what) { "path", PARAMETER_STRING, NULL, \
	what ". It may be absolute, start with ~, or be relative to the working directory." }
#define GLOBS \
	{ "include", PARAMETER_GLOBS, "**", \
	  "Glob that a path must match. Without a slash it is about the file's name, at any depth " \
	  "(*.c). * stays within one name and ** crosses directories. {a,b} is either." }, \
	{ "exclude", PARAMETER_GLOBS, "", "Glob of the files and directories to leave out." }
#define TIMEOUT \
	{ "timeout", PARAMETER_SECONDS, "10", "Seconds until it is killed. The default is 10." }, \
	{ "timeout_ms", PARAMETER_INTEGER, "0" }
#define COMMAND \
	{ "command", PARAMETER_COMMAND, NULL, "The command line." }, \
	{ "workdir", PARAMETER_STRING, "" }
#define CONTAINER { "id", PARAMETER_STRING, NULL, "The container's name or id." }
#define PROCESS_ID { "id", PARAMETER_STRING, NULL, "The id that start_process gave." }

const struct tool_entry catalog[TOOL_COUNT] = {
	[TOOL_READ_FILE] = { "Read file",
		"Read a text file. One call returns up to 16 KiB, so give start_line and end_line "
		"for a larger file.",
		false, PARAMETERS(
		PATH("The file"),
		{ "start_line", PARAMETER_INTEGER, "1", "First line to return, counting from 1." },
		{ "end_line", PARAMETER_INTEGER, "-1",
		  "Last line to return. The default, -1, is the end of the file." },
		{ "append_loc", PARAMETER_BOOLEAN, "0", "Put its number before each line." },
		{ "line_count", PARAMETER_INTEGER, "0" }) },
	[TOOL_FILE_GLOB_SEARCH] = { "File search",
		"Find files or directories by name below a directory. In a git repository, a search "
		"for files leaves out what git ignores.",
		false, PARAMETERS(
		PATH("The directory to search"),
		GLOBS,
		{ "type", PARAMETER_STRING, "file", "What to list: file (the default), dir or all." },
		{ "max_depth", PARAMETER_INTEGER, "0",
		  "Levels to go down: 1 for direct children. The default, 0, has no limit." },
		{ "limit", PARAMETER_INTEGER, "100", "Most entries to return, up to 100." }) },
	[TOOL_GREP_SEARCH] = { "Grep search",
		"Find the lines that match a regular expression, in a file or below a directory. "
		"It stops at 100 matches, and leaves out what git ignores.",
		false, PARAMETERS(
		PATH("The file or directory to search"),
		{ "pattern", PARAMETER_STRING, NULL,
		  "Regular expression, as in ripgrep or Perl. Each line is tried alone, unless it has \\n." },
		GLOBS,
		{ "return_line_numbers", PARAMETER_BOOLEAN, "0", "Show each match's line number." },
		{ "literal", PARAMETER_BOOLEAN, "0", "Take the pattern as plain text." },
		{ "ignore_case", PARAMETER_BOOLEAN, "0", "Ignore the case of letters." },
		{ "context_lines", PARAMETER_INTEGER, "0",
		  "Lines to show before and after each match." },
		{ "before_context", PARAMETER_INTEGER, "0" },
		{ "after_context", PARAMETER_INTEGER, "0" },
		{ "multiline", PARAMETER_BOOLEAN, "0" }) },
	[TOOL_EXEC_SHELL_COMMAND] = { "Execute shell command",
		"Run a command with bash, or sh if there is none, and get its output and exit code. It has "
		"no input. Files and background processes stay for later calls; variables and cd do not.",
		true, PARAMETERS(
		COMMAND,
		TIMEOUT,
		{ "max_output_size", PARAMETER_INTEGER, "-1",
		  "Bytes of output to keep, half from each end, up to 16384, which is the default." }) },
	[TOOL_WRITE_FILE] = { "Write file",
		"Create a file or replace all of its content. Missing directories are made.",
		true, PARAMETERS(
		PATH("The file"),
		{ "content", PARAMETER_CONTENT, NULL, "The file's whole new content." }) },
	[TOOL_EDIT_FILE] = { "Edit file",
		"Replace pieces of text in a file. Either every edit is made, or none is.",
		true, PARAMETERS(
		PATH("The file"),
		{ "edits", PARAMETER_EDITS, NULL,
		  "The replacements. Each is looked for in the file as it was before the call, and "
		  "they may not overlap." },
		{ "replace_all", PARAMETER_BOOLEAN, "0" }) },
	[TOOL_GET_INFO] = { "Get Runtime Info",
		"Get the operating system and the working directory of the place where tools run.",
		false, NO_PARAMETERS },
	[TOOL_GET_DATETIME] = { "Get Date & Time",
		"Get the current date and time, in ISO 8601.",
		false, NO_PARAMETERS },
	[TOOL_RUN_CODE] = { "Run code",
		"Run a program in a fresh sandbox, and get its output and exit code. "
		"Nothing is kept for the next call, and only mounted folders are shared with other tools.",
		true, PARAMETERS(
		{ "language", PARAMETER_STRING, NULL, "The program's language." },
		{ "source", PARAMETER_CONTENT, NULL, "The program. Have it print what you want to see." },
		TIMEOUT) },
	[TOOL_RUN_CELL] = { "Run cell",
		"Run code as a cell of a Jupyter notebook. Variables and imports stay for later cells, and "
		"files are shared with other tools. The answer has the output, the last expression's "
		"value, and plots as images.",
		true, PARAMETERS(
		{ "source", PARAMETER_CONTENT, NULL, "The cell's code." },
		{ "language", PARAMETER_STRING, "", "An installed kernel, or its language. The default is python." },
		{ "context", PARAMETER_STRING, "", "A name, for a separate kernel with its own variables." },
		{ "timeout", PARAMETER_SECONDS, "30", "Seconds until it is interrupted. The default is 30." },
		{ "timeout_ms", PARAMETER_INTEGER, "0" }) },
	[TOOL_START_PROCESS] = { "Start process",
		"Start a shell command and leave it running, as for a server or a long build. It has "
		"no input and no timeout. The answer is its id, for read_process and stop_process.",
		true, PARAMETERS(COMMAND) },
	[TOOL_READ_PROCESS] = { "Read process",
		"Get what a started process has written since it was last read, up to 16 KiB, and "
		"whether it is still running.",
		false, PARAMETERS(
		PROCESS_ID,
		{ "wait", PARAMETER_SECONDS, "1",
		  "Seconds to wait for it to end, up to 60. The default is 1." },
		{ "offset", PARAMETER_INTEGER, "-1",
		  "Byte of its output to start at, to read again. By default, where the last read stopped." }) },
	[TOOL_STOP_PROCESS] = { "Stop process",
		"Kill a started process and all that it started, and get its last output.",
		true, PARAMETERS(PROCESS_ID) },

	[TOOL_DOCKER_STATUS] = { "Docker status",
		"Say whether your VM, which has a Docker daemon of its own, exists, and how it is set up. "
		"This does not start it; the other docker_ tools do.",
		false, NO_PARAMETERS },
	[TOOL_DOCKER_VERIFY] = { "Verify isolation",
		"Check that the VM's Docker is cut off from the host's. Each line is PASS or FAIL, with evidence.",
		false, NO_PARAMETERS },
	[TOOL_DOCKER_IMAGES] = { "List images", "List the images in the VM.", false, NO_PARAMETERS },
	[TOOL_DOCKER_PS] = { "List containers",
		"List the containers in the VM, and the ports that are published on the host.",
		false, PARAMETERS(
		{ "all", PARAMETER_BOOLEAN, "0", "List the stopped ones too." }) },
	[TOOL_DOCKER_PULL] = { "Pull image", "Pull an image into the VM, from a registry that is allowed.",
		true, PARAMETERS(
		{ "image", PARAMETER_STRING, NULL, "Such as nginx:alpine." }) },
	[TOOL_DOCKER_RUN] = { "Run container",
		"Run a container in the VM. Detached, the answer has its id and a URL on the host for each "
		"port. Otherwise it has the output and exit code.",
		true, PARAMETERS(
		{ "image", PARAMETER_STRING, NULL, "The image, which is pulled if it is missing." },
		{ "name", PARAMETER_STRING, "", "A name for the container." },
		{ "command", PARAMETER_WORDS, "",
		  "In place of the image's. No shell reads it, so use sh -c for pipes and variables." },
		{ "detach", PARAMETER_BOOLEAN, "1", "Leave it running. The default is true." },
		{ "rm", PARAMETER_BOOLEAN, "0", "Remove it when it exits." },
		{ "ports", PARAMETER_LIST, "",
		  "Each is HOST:CONTAINER, as in 8080:3000 or 5353:53/udp. If the host's is taken, another is used." },
		{ "env", PARAMETER_LIST, "", "Each is NAME=VALUE." },
		{ "memory", PARAMETER_STRING, "", "A limit, such as 512m." },
		{ "volumes", PARAMETER_LIST, "",
		  "Each is FROM:TO or FROM:TO:ro, where FROM is a volume's name or a path under /workspace." },
		{ "network", PARAMETER_STRING, "", "bridge (the default), none, or host, which is the VM's." },
		{ "restart", PARAMETER_STRING, "",
		  "no, on-failure, always or unless-stopped, which is the default when detached." },
		{ "workdir", PARAMETER_STRING, "", "The directory to start in." }) },
	[TOOL_DOCKER_LOGS] = { "Container logs", "Get the end of a container's output.",
		false, PARAMETERS(
		CONTAINER,
		{ "tail", PARAMETER_INTEGER, "200", "How many lines. The default is 200." },
		{ "timestamps", PARAMETER_BOOLEAN, "0", "Put its time before each line." }) },
	[TOOL_DOCKER_EXEC] = { "Run in container",
		"Run a command in a running container, and get its output and exit code.",
		true, PARAMETERS(
		CONTAINER,
		{ "command", PARAMETER_WORDS, NULL, "No shell reads it, so use sh -c for pipes and variables." }) },
	[TOOL_DOCKER_BUILD] = { "Build image", "Build an image in the VM. A failure gives the end of the log.",
		true, PARAMETERS(
		{ "context", PARAMETER_STRING, NULL, "The directory to build, such as \".\"." },
		{ "tag", PARAMETER_STRING, NULL, "The image's name." },
		{ "dockerfile", PARAMETER_STRING, "", "Its path, if it is not Dockerfile in the context." },
		{ "buildargs", PARAMETER_PAIRS, "", "A JSON object, such as {\"VERSION\": \"2\"}." }) },
	[TOOL_DOCKER_INIT] = { "Write Dockerfile",
		"Write a Dockerfile and a .dockerignore that suit a project, told by its manifest.",
		true, PARAMETERS(
		{ "context", PARAMETER_STRING, ".", "The project's directory." },
		{ "lang", PARAMETER_STRING, "", "pnpm, node, go, python, rust or generic, to choose for yourself." },
		{ "force", PARAMETER_BOOLEAN, "0", "Replace a Dockerfile that is there. No other file is ever replaced." },
		{ "compose", PARAMETER_BOOLEAN, "0", "Write a compose.yaml too." }) },
	[TOOL_DOCKER_COMPOSE] = { "Compose",
		"Run Docker Compose in the VM. up builds, detaches, and publishes ports on the host; down "
		"withdraws them.",
		true, PARAMETERS(
		{ "file", PARAMETER_STRING, "", "The file, if it is not compose.yaml or the like in the working directory." },
		{ "action", PARAMETER_STRING, "up", "up (the default), down, ps, logs, restart, stop, config or another." },
		{ "service", PARAMETER_STRING, "", "Only this service." },
		{ "extraArgs", PARAMETER_WORDS, "", "More flags for the action; for exec and run, the command." }) },
	[TOOL_DOCKER_STOP] = { "Stop container", "Stop a container, allowing it 10 seconds, and withdraw its ports.",
		true, PARAMETERS(CONTAINER) },
	[TOOL_DOCKER_START] = { "Start container", "Start a stopped container, and publish its ports.",
		true, PARAMETERS(CONTAINER) },
	[TOOL_DOCKER_RM] = { "Remove container",
		"Remove a container, running or not, with its unnamed volumes and its ports.",
		true, PARAMETERS(CONTAINER) },
	[TOOL_DOCKER_CURL] = { "Fetch page",
		"Make an HTTP request to a port that this VM has published, and get the status, the content "
		"type and 4,000 characters. No other address is allowed.",
		true, PARAMETERS(
		{ "url", PARAMETER_STRING, NULL, "Such as http://127.0.0.1:8080/health." },
		{ "method", PARAMETER_STRING, "", "The default is GET, or POST with a body." },
		{ "body", PARAMETER_STRING, "", "Sent as JSON." },
		{ "timeoutSec", PARAMETER_INTEGER, "10", "Seconds to wait. The default is 10." }) },
	[TOOL_DOCKER_RESOURCES] = { "VM resources",
		"Show how much of the VM's memory, disk and CPUs is used, and by what.",
		false, NO_PARAMETERS },
	[TOOL_DOCKER_PRUNE] = { "Prune",
		"Free the VM's disk of stopped containers, unused images and networks, and the build cache.",
		true, PARAMETERS(
		{ "volumes", PARAMETER_BOOLEAN, "0", "Remove unused volumes too, with their data." }) },
	[TOOL_DOCKER_GC] = { "Remove old VMs",
		"Remove your VMs that were given no name and have been stopped for long.",
		true, PARAMETERS(
		{ "hours", PARAMETER_INTEGER, "24", "How long. The default is 24." }) },
	[TOOL_DOCKER_SANDBOX_RM] = { "Remove VM",
		"Destroy the VM, with its images, containers and volumes. Mounted folders stay, and the next "
		"call makes a new VM.",
		true, NO_PARAMETERS },
};
/* clang-format on */

bool catalog_offers(const struct offer *offer, enum tool tool)
{
	return tool != TOOL_NONE && tools_include(offer->tools, tool) &&
	       (tool != TOOL_RUN_CODE || offer->languages.count);
}

enum tool catalog_find(const struct offer *offer, const char *name)
{
	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		if (streq(tool_names[tool], name) && catalog_offers(offer, tool))
			return tool;
	return TOOL_NONE;
}

static json_t *describe_edit(void)
{
	/* clang-format off */
	return json_pack("{ss s{s{ss ss} s{ss ss}} s[ss]}", "type", "object", "properties",
		"old_text", "type", "string", "description",
			"Text that occurs exactly once in the file. Add nearby lines until it does.",
		"new_text", "type", "string", "description", "Text to put in its place.",
		"required", "old_text", "new_text");
	/* clang-format on */
}

static json_t *describe_parameter(const struct offer *offer, const struct parameter *parameter)
{
	static const char *const type_names[] = {
		[PARAMETER_STRING] = "string",   [PARAMETER_CONTENT] = "string",
		[PARAMETER_COMMAND] = "string",  [PARAMETER_GLOBS] = "string",
		[PARAMETER_SECONDS] = "integer", [PARAMETER_INTEGER] = "integer",
		[PARAMETER_BOOLEAN] = "boolean", [PARAMETER_EDITS] = "array",
		[PARAMETER_PAIRS] = "string"
	};

	if (parameter->type == PARAMETER_WORDS || parameter->type == PARAMETER_LIST)
		return json_pack("{s[{ss s{ss}} {ss}] ss}", "anyOf", "type", "array", "items",
				 "type", "string", "type", "string", "description",
				 parameter->description);

	json_t *schema = json_pack("{ss ss}", "type", type_names[parameter->type], "description",
				   parameter->description);

	if (parameter->type == PARAMETER_EDITS)
		json_object_set_new(schema, "items", describe_edit());
	if (streq(parameter->name, "timeout") && offer->max_timeout_ms < UNLIMITED)
		json_object_set_new(schema, "description",
				    json_sprintf("%s The most is %.10g.", parameter->description,
						 (double)offer->max_timeout_ms / SECOND_MS));
	if (streq(parameter->name, "language") && !parameter->fallback) {
		json_t *names = json_array();

		for (size_t i = 0; i < offer->languages.count; i++)
			json_array_append_new(names, json_string(offer->languages.items[i]));
		json_object_set_new(schema, "enum", names);
	}
	return schema;
}

json_t *catalog_schema(const struct offer *offer, enum tool tool)
{
	AUTO_JSON json_t *required = json_array();
	json_t *properties = json_object();

	for (const struct parameter *each = catalog[tool].parameters; each->name; each++) {
		if (each->description)
			json_object_set_new(properties, each->name,
					    describe_parameter(offer, each));
		if (!each->fallback)
			json_array_append_new(required, json_string(each->name));
	}
	return json_pack("{ss so sO*}", "type", "object", "properties", properties, "required",
			 json_array_size(required) ? required : NULL);
}
