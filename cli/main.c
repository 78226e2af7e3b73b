/* The `cordon` command: a client of a server, which it can also start. It holds no privilege. */
#include <sodium.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/misc.h"
#include "cli/server.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"

/* clang-format off */
#define ABOUT_SERVER \
	"\nThe server is CORDON_URL (http://..., https://... or unix:PATH), with the key in\n" \
	"CORDON_KEY. Without it: the system's socket if there is one, or 127.0.0.1:7420. CORDON_CA\n" \
	"names a file of certificates to trust in place of the system's.\n"

#define ABOUT_STORE \
	"\nThe store is in the policy's state_dir, or in the default one, which `cordon run` uses. It needs\n" \
	"no server. Run it as the server's user.\n"

#define ABOUT_STATUS \
	"\nInput, output and Ctrl-C pass through; a third Ctrl-C in a row cancels the job. The exit\n" \
	"status is the command's, or: 124 timed out, 125 refused or Cordon failed, 126 cannot be\n" \
	"run, 127 not found, 128+n ended by signal n.\n"

#define ABOUT_TOOLS \
	"\nThe tools are read_file, file_glob_search, grep_search, exec_shell_command, write_file,\n" \
	"edit_file, get_info, run_code and run_cell; and, if they are named, get_datetime,\n" \
	"start_process, read_process and stop_process. A RUNTIME is local:IMAGE, docker:IMAGE, podman:IMAGE,\n" \
	"docker-container:ID, podman-container:ID or ssh:TARGET. Without one, tools run in a sandbox over\n" \
	"this machine's /usr.\n"

static const struct command {
	const char *name, *usage, *summary;
	command_function *run;
	unsigned bit;
	int leading;
	size_t operands_min, operands_max;
	const char *details;
} commands[] = {
	{ "run", "[FLAG...] -- COMMAND [ARG...]", "run a command in a fresh sandbox",
	  command_run, CMD_RUN | CMD_PUBLISH, 0, 1, SIZE_MAX,
	  "The sandbox sees none of your files, and reaches no host but those that --egress names.\n"
	  "Without --image it runs this machine's programs from a read-only /usr. With no policy it has\n"
	  "4 GiB, 8 CPUs, 1024 pids and no timeout. With CORDON_URL it runs on that server, where flags\n"
	  "can only tighten the profile. So it does on the system's server, if there is one and you\n"
	  "cannot use Docker; --backend local keeps it here.\n" ABOUT_STATUS
	  "\n  cordon run -- python3 -c 'print(6*7)'\n"
	  "  cordon run --mount .:rw --timeout 10m -- make test\n"
	  "  cordon run --image python:3.12-slim --memory 256m -- python3 - < script.py\n"
	  "  sudo cordon run --image debian --root writable --egress '*.debian.org' -- apt-get update\n" },
	{ "serve", "[FLAG...]", "serve the HTTP API, llama-server's /tools, and MCP",
	  command_serve, CMD_SERVE, -1, 0, 0,
	  "With --policy, the file decides everything, and only --host and --port may join it.\n"
	  "Without one, the flags describe the only profile. With no key, it listens on loopback,\n"
	  "and serves only your account and root. To let others in, give it --api-key.\n"
	  "\n--tools turns on /tools. It, --tools-runtime, --api-key, --cors-origins and --api-prefix\n"
	  "can also come from llama-server's LLAMA_ARG_* variables.\n" ABOUT_TOOLS
	  "\n  cordon serve --tools all --mount .:rw\n"
	  "  cordon serve --policy /etc/cordon/policy.yaml\n"
	  "  cordon serve --image python:3.12-slim --memory 512m\n" },
	{ "mcp", "[FLAG...]", "serve MCP on standard input and output",
	  command_mcp, CMD_MCP, -1, 0, 0,
	  "For an MCP client to start. It needs no server: the flags or --policy describe the sandbox,\n"
	  "which ends with the command. With CORDON_URL, the tools run on that server instead.\n"
	  ABOUT_TOOLS "\n  cordon mcp --mount /home/me/project:rw --cwd /home/me/project\n" },
	{ "create", "[FLAG...]", "make a sandbox that stays, and print its id",
	  command_create, CMD_CREATE, -1, 0, 0,
	  "It lasts until `cordon rm`, or the profile's idle or max_lifetime.\n" ABOUT_SERVER
	  "\n  cordon create --name work\n" },
	{ "ls", "[FLAG...]", "list your sandboxes",
	  command_ls, CMD_LS, -1, 0, 0, "Times are UTC. Being unused for the profile's idle time ends a sandbox before it expires.\n" ABOUT_SERVER },
	{ "exec", "[FLAG...] SANDBOX -- COMMAND [ARG...]", "run a command in a sandbox",
	  command_exec, CMD_EXEC | CMD_PUBLISH, 1, 2, SIZE_MAX,
	  "SANDBOX is an id or a name. Files and background processes stay for the next job.\n"
	  ABOUT_STATUS ABOUT_SERVER "\n  cordon exec work -- make -j4\n"
	  "  cordon exec -t work -- vi notes\n  cordon exec -d work -- python3 -m http.server\n" },
	{ "shell", "[FLAG...] [SANDBOX]", "open a shell on a terminal in a sandbox",
	  command_shell, CMD_RUN | CMD_PUBLISH, -1, 0, 1,
	  "It runs bash, or else sh, with no timeout. Without SANDBOX it makes a fresh one as run does,\n"
	  "and takes run's flags.\n" ABOUT_SERVER "\n  cordon shell work\n  cordon shell --mount .:rw -p 8000\n" },
	{ "jobs", "[FLAG...] SANDBOX", "list a sandbox's running jobs, and its background jobs' results",
	  command_jobs, CMD_JOBS, -1, 1, 1, "`cordon exec -d` starts a background job.\n" ABOUT_SERVER },
	{ "logs", "[FLAG...] SANDBOX [JOB]", "print a background job's output",
	  command_logs, CMD_LOGS, -1, 1, 2,
	  "Without JOB it is the latest. Only the end of a long output is kept, and a message says how\n"
	  "much is gone. Ctrl-C leaves the job running.\n" ABOUT_SERVER "\n  cordon logs -f work\n" },
	{ "kill", "[FLAG...] SANDBOX JOB", "end a job, with every process that it started",
	  command_kill, CMD_KILL, -1, 2, 2, "`cordon jobs` lists them.\n" ABOUT_SERVER },
	{ "port", "[FLAG...] SANDBOX [[HOST_PORT:]PORT[/udp]]", "reach a sandbox's port from 127.0.0.1",
	  command_port, CMD_PORT, -1, 1, 2,
	  "It publishes PORT on the server's 127.0.0.1, within the profile's `ports`, and prints where.\n"
	  "If the wanted port is taken it picks a free one. It is for your account and root, unless the\n"
	  "profile has `ports_open_to`, and lasts until the sandbox ends. With no PORT it lists them.\n"
	  "\n--forward needs no `ports`. It listens here instead, for TCP, until Ctrl-C.\n"
	  "Neither does --preview, whose link shows a web app to anyone who has it.\n" ABOUT_SERVER
	  "\n  cordon port work 8000\n  cordon port --forward work 9000:8000\n" },
	{ "cp", "SOURCE TARGET", "copy a file or a directory into or out of a sandbox",
	  command_cp, 0, -1, 2, 2,
	  "One side or both are SANDBOX:PATH, where a relative PATH starts at /workspace. - is one\n"
	  "file on standard input or output. As with cp -a, a TARGET that is a directory\n"
	  "receives SOURCE under its own name, and SOURCE/. copies only the contents.\n"
	  "\nNothing from a sandbox can write outside TARGET. Links that point out of it and special\n"
	  "files are left out, each with a message, and the exit status is then 1.\n" ABOUT_SERVER
	  "\n  cordon cp ./src work:\n  cordon cp work:build/app .\n" },
	{ "fork", "[FLAG...] SANDBOX", "make copies of a sandbox, and print their ids",
	  command_fork, CMD_FORK, -1, 1, 1,
	  "Each has its files as they are now, its settings, and none of its processes. All are made, or\n"
	  "none.\n" ABOUT_SERVER "\n  cordon fork --count 3 --label try=fix work\n" },
	{ "snapshot create", "[FLAG...] SANDBOX", "save a sandbox's files, and print the snapshot's id",
	  command_snapshot_create, CMD_SNAPSHOT, -1, 1, 1,
	  "It has /workspace, the home, and the changes to a writable root, at one instant. It outlasts the\n"
	  "sandbox and the server, which needs a policy.\n" ABOUT_SERVER
	  "\n  cordon snapshot create --name ready work\n  cordon create --snapshot ready\n" },
	{ "snapshot ls", "[FLAG...]", "list your snapshots",
	  command_snapshot_ls, CMD_SNAPSHOTS, -1, 0, 0,
	  "Times are UTC. A size leaves out what a snapshot shares with an earlier one.\n" ABOUT_SERVER },
	{ "snapshot rm", "SNAPSHOT...", "delete snapshots",
	  command_snapshot_rm, 0, -1, 1, SIZE_MAX,
	  "SNAPSHOT is an id or a name. What was started from one is not harmed, and the space is free once\n"
	  "that has gone too. An admin can delete another tenant's, by its id.\n" ABOUT_SERVER },
	{ "stop", "SANDBOX...", "stop sandboxes whose workspaces are kept",
	  command_stop, 0, -1, 1, SIZE_MAX,
	  "Their jobs end and /tmp goes, but /workspace stays, and the next use starts them again. It is\n"
	  "for a named sandbox whose profile has `teardown: stop`. An admin can stop another tenant's, by\n"
	  "its id.\n" ABOUT_SERVER },
	{ "rm", "SANDBOX...", "remove sandboxes, with their jobs and files",
	  command_rm, 0, -1, 1, SIZE_MAX,
	  "SANDBOX is an id or a name. An admin can remove another tenant's, by its id.\n" ABOUT_SERVER },
	{ "renew", "[FLAG...] SANDBOX", "give a sandbox more time, and print when it now ends",
	  command_renew, CMD_LEASE, -1, 1, 1,
	  "Without --ttl it gets the time that it was made with. Nothing takes it past the profile's\n"
	  "max_lifetime. It counts as use, but a sandbox that is then left unused still ends on idle.\n" ABOUT_SERVER },
	{ "token", "[FLAG...] SANDBOX", "mint a token that is good for one sandbox only",
	  command_token, CMD_LEASE, -1, 1, 1,
	  "It is used as a key is, for jobs, files and tools there. It lasts 10 minutes, or up to an hour\n"
	  "with --ttl.\n" ABOUT_SERVER },
	{ "status", "[FLAG...]", "show use against quota",
	  command_status, CMD_STATUS, -1, 0, 0,
	  "It warns of anything above 85%. An admin also sees the host.\n" ABOUT_SERVER },
	{ "audit", "[FLAG...] [FILE...]", "filter the audit log",
	  command_audit, CMD_AUDIT, -1, 0, SIZE_MAX,
	  "It reads the FILEs, where - is standard input; or else audit.jsonl.1 and audit.jsonl in the\n"
	  "policy's state_dir, or in the default one. Run it as the server's user.\n"
	  "\n  sudo cordon audit --tenant alice --event job --since 2h\n"
	  "  sudo cordon audit --status timed_out\n"
	  "  zcat audit.jsonl.2.gz | cordon audit --event refused --json -\n" },
	{ "gc", "[FLAG...]", "remove what a server has left behind",
	  command_gc, CMD_GC, -1, 0, 0,
	  "It removes that server's own containers, cgroups and directories that no live sandbox holds.\n"
	  "It asks the server, as an admin. With --policy it needs no server, and is safe beside one.\n"
	  ABOUT_SERVER },
	{ "reload", "", "have the server read its policy again",
	  command_reload, 0, -1, 0, 0,
	  "It returns when the new policy is in force. If that is refused, it says why and fails, and the\n"
	  "old one stays. It is for an admin, or on a Unix socket for root and the server's account.\n" ABOUT_SERVER },
	{ "restart", "", "make the server the installed build, and keep its sandboxes",
	  command_restart, 0, -1, 0, 0,
	  "Sandboxes, tokens and background jobs go on. Any other request in progress gets an error.\n"
	  "It is for an admin, and returns when the server answers again.\n" ABOUT_SERVER },
	{ "verify", "[FLAG...]", "try each of a profile's protections, and show the evidence",
	  command_verify, CMD_VERIFY, -1, 0, 0,
	  "It starts a server of its own, as run does, and a job there tries what should be impossible.\n"
	  "With CORDON_URL it audits that server, and skips what a client cannot try. The exit status\n"
	  "is 0 if no check failed, 1 if one did, and 125 if the audit could not be made.\n"
	  "\n  cordon verify --image python:3.12-slim\n"
	  "  sudo cordon verify --policy /etc/cordon/policy.yaml --profile default\n" },
	{ "doctor", "[FLAG...]", "find what this host lacks, and how to get it",
	  command_doctor, CMD_DOCTOR, -1, 0, 0,
	  "It starts real sandboxes: local ones, and with --image or --policy also containers. It pulls\n"
	  "no image and changes nothing. Run it as the user who will run Cordon. The exit status is 1\n"
	  "if a finding is `fail`, and 0 if the worst is `warn`.\n"
	  "\n  cordon doctor\n  sudo cordon doctor --policy /etc/cordon/policy.yaml\n" },
	{ "ci run", "[FLAG...] -- COMMAND [ARG...]", "run a CI step on a copy of the checkout",
	  command_ci_run, CMD_RUN | CMD_CI, 0, 1, SIZE_MAX,
	  "It copies this folder to /workspace, without git's credentials, in a sandbox that is chosen as\n"
	  "for run. Only the variables of --env and --secret get in. A signal ends the sandbox. The exit\n"
	  "status is as for run.\n"
	  "\nWith --sandbox the first step makes the copy, and the others find what it left, until\n"
	  "`cordon ci end`. Give each the same sandbox flags.\n"
	  "\n  cordon ci run --image gcc:14 --artifact build/app -- make\n"
	  "  cordon ci run --egress registry.example.com --secret TOKEN --cache ~/.npm -- npm ci\n" },
	{ "ci end", "NAME", "remove the sandbox that CI steps shared",
	  command_ci_end, 0, -1, 1, 1, "It succeeds if there is none.\n" },
	{ "ci gitlab", "[FLAG...] config|prepare|run SCRIPT STAGE|cleanup", "be a custom executor for GitLab Runner",
	  command_ci_gitlab, CMD_GITLAB, -1, 1, 3,
	  "Each job gets a sandbox on a server, so the runner's account needs no Docker. The flags are for\n"
	  "prepare, and --image is for a job that names none. gitlab-config.toml, which comes with Cordon,\n"
	  "has the runner's settings.\n" ABOUT_SERVER },
	{ "image pull", "[FLAG...] NAME", "fetch an image for the local backend, and print its id",
	  command_image_pull, CMD_IMAGE, -1, 1, 1,
	  "New sandboxes then get this one. It needs skopeo, and uses the logins of `docker login`, or with\n"
	  "--policy the profile's registry_auth.\n" ABOUT_STORE "\n  cordon image pull python:3.12-slim\n" },
	{ "image import", "[FLAG...] NAME FILE", "store an image from a file, and print its id",
	  command_image_import, CMD_IMAGE, -1, 2, 2,
	  "FILE is from `docker save`, an OCI archive, or a tar of a root, compressed or not; - is standard\n"
	  "input.\n" ABOUT_STORE "\n  docker save app:1 | cordon image import app:1 -\n" },
	{ "image ls", "[FLAG...]", "list the stored images",
	  command_image_ls, CMD_IMAGE, -1, 0, 0, "A size counts the layers that an image shares with others.\n" ABOUT_STORE },
	{ "image rm", "[FLAG...] NAME...", "remove images",
	  command_image_rm, CMD_IMAGE, -1, 1, SIZE_MAX,
	  "A sandbox that has one keeps it, and `cordon image prune` frees it later.\n" ABOUT_STORE },
	{ "image prune", "[FLAG...]", "free the layers that have no name and no sandbox",
	  command_image_prune, CMD_IMAGE | CMD_PRUNE, -1, 0, 0, "What a sandbox uses is never freed, even if it is stopped.\n" ABOUT_STORE },
	{ "vm-image", "build [FLAG...]", "make the guest image for the vm backend" },
	{ "policy", "check FILE", "check a policy and show what it allows",
	  command_policy, 0, -1, 2, 2, "It lists every error, and warns of mounts and images that this host lacks. It needs no\n"
	  "privilege and no engine, and starts nothing.\n" },
	{ "key", "new", "make a key, and the hash to put in a policy",
	  command_key, 0, -1, 1, 1,
	  "Give the key to its user and list the hash under the tenant's `keys`. Nothing is stored.\n" },
};
/* clang-format on */

/* `group` is such as "ci " for the commands of that name, or empty for all. */
static void print_overview(FILE *out, const char *group)
{
	fprintf(out,
		"Usage: cordon %sCOMMAND [FLAG...]\n\n"
		"Runs untrusted commands in locked-down sandboxes.\n\nCommands:\n",
		group);
	for (size_t i = 0; i < COUNT(commands); i++)
		if (after_prefix(commands[i].name, group))
			fprintf(out, "  %-17s%s\n", commands[i].name + strlen(group),
				commands[i].summary);
	fprintf(out, "\n`cordon %sCOMMAND --help` says more.%s\n", group,
		*group ? "" : " `cordon --version` gives the release.");
}

static const struct command *find_command(const char *name)
{
	const char *names[COUNT(commands)];

	for (size_t i = 0; i < COUNT(commands); i++) {
		if (streq(name, commands[i].name))
			return &commands[i];
		names[i] = commands[i].name;
	}

	const char *nearest = text_nearest(name, (struct strings){ names, COUNT(names) });

	if (text_is_near(name, nearest))
		fatal("%.64s: unknown command; the nearest is `%s`", name, nearest);
	fatal("%.64s: unknown command; see --help", name);
}

/* It is a script in our directory, with flags of its own. */
static int exec_script(char **words, bool wants_help, struct error *err)
{
	const char *help[] = { *words, "--help", NULL };
	char path[PATH_MAX];

	if (process_sibling(FORMAT("cordon-%s", *words), path, err) < 0)
		return -1;
	process_default_signals();
	execv(path, wants_help ? unconst(help) : words);
	return error_sys(err, "run %s", path);
}

static int run_command(const struct command *command, struct options *options, struct error *err)
{
	const char *name = command->name;
	size_t count = options->operands.count;

	if (options->help) {
		printf("Usage: cordon %s %s\n\n%c%s.\n\n%s", name, command->usage,
		       command->summary[0] - 'a' + 'A', command->summary + 1, command->details);
		options_print_help(command->bit);
		return 0;
	}
	if (count > command->operands_max)
		fatal("\"%.100s\" is an argument too many; usage: cordon %s %s",
		      options->operands.items[command->operands_max], name, command->usage);
	if (count < command->operands_min && !options->dry_run)
		fatal("an argument is missing; usage: cordon %s %s", name, command->usage);
	return command->run(options, err);
}

static bool take_word(char ***words, const char *wanted)
{
	bool is_there = **words && streq(**words, wanted);

	*words += is_there;
	return is_there;
}

static int dispatch(char **words, struct options *options, struct error *err)
{
	if (take_word(&words, "--version")) {
		printf("cordon " CORDON_VERSION "\n");
		return 0;
	}
	options->help = take_word(&words, "help");

	const char *group = take_word(&words, "ci")         ? "ci "
			    : take_word(&words, "image")    ? "image "
			    : take_word(&words, "snapshot") ? "snapshot "
							    : "";

	if (!*words || streq(*words, "--help") || streq(*words, "-h")) {
		bool was_asked = options->help || *words;

		print_overview(was_asked ? stdout : stderr, group);
		return was_asked ? 0 : EXIT_REFUSED;
	}

	const struct command *command = find_command(FORMAT("%s%s", group, *words));

	if (!command->run)
		return exec_script(words, options->help, err);
	options_parse(options, command->bit, command->leading, words + 1);
	return run_command(command, options, err);
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	struct error err;

	if (process_init() < 0 || sodium_init() < 0)
		fatal("start: %m");

	int status = dispatch(argv + (argc > 0), &options, &err);

	if (!server_stop_private())
		status = EXIT_REFUSED;
	if (status < 0)
		fatal("%s", err.message);
	if (fflush(stdout) != 0)
		fatal("write the output: %m");
	/* Not exit(): libraries' exit handlers would free what a job's input thread still uses. */
	_exit(status);
}
