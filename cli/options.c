#include "cli/options.h"

#include <stddef.h>
#include <stdio.h>

#include "cli/misc.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"

enum flag_kind {
	SWITCH,
	TEXT,
	LIST,
	QUANTITY
};

#define SERVES (CMD_SERVE | CMD_MCP)
#define MAKES_SANDBOX (CMD_RUN | CMD_CREATE | CMD_VERIFY | CMD_GITLAB | SERVES)
#define OWN_POLICY (CMD_RUN | CMD_VERIFY | SERVES)
#define RUNS_JOB (CMD_RUN | CMD_EXEC)
#define AT(member) offsetof(struct options, member)

/* clang-format off */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): most rows leave out the last member. */
static const struct flag {
	const char *name, *argument;
	unsigned commands;
	enum flag_kind kind;
	enum unit unit;
	size_t offset;
	const char *help;
	char letter; /* of its short form */
} flags[] = {
	{ "artifact", "PATH", CMD_CI, LIST, 0, AT(artifacts), "bring this back, even after a failure; repeatable" },
	{ "max-artifacts", "SIZE", CMD_CI, QUANTITY, UNIT_BYTES, AT(max_artifacts), "the most to bring back (1g)" },
	{ "secret", "NAME", CMD_CI, LIST, 0, AT(secrets), "pass this variable, and mask it in the log; repeatable" },
	{ "cache", "PATH", CMD_CI, LIST, 0, AT(caches), "keep this folder between runs; repeatable" },
	{ "cache-key", "TEXT", CMD_CI, TEXT, 0, AT(cache_key), "which runs share caches (those in this folder)" },
	{ "max-cache", "SIZE", CMD_CI, QUANTITY, UNIT_BYTES, AT(max_cache), "the most to keep of each (2g)" },
	{ "sandbox", "NAME", CMD_CI, TEXT, 0, AT(name), "share this sandbox with other steps" },
	{ "policy", "FILE", OWN_POLICY | CMD_DOCTOR, TEXT, 0, AT(policy), "take the rules from this policy" },
	{ "policy", "FILE", CMD_GC | CMD_AUDIT | CMD_IMAGE, TEXT, 0, AT(policy), "of the server that has this policy" },
	{ "host", "ADDRESS", CMD_SERVE, TEXT, 0, AT(host), "listen on this address (127.0.0.1)" },
	{ "port", "N", CMD_SERVE, TEXT, 0, AT(port), "listen on this port (7420; 0 picks one)" },
	{ "api-key", "KEY", CMD_SERVE, TEXT, 0, AT(api_key), "require this key; CORDON_KEY keeps it out of ps" },
	{ "tools", "NAME,...", SERVES, TEXT, 0, AT(tools), "offer these tools, or all" },
	{ "tools-runtime", "RUNTIME", SERVES, TEXT, 0, AT(tools_runtime), "run them there, and nowhere else" },
	{ "allow-runtime", "PATTERN", CMD_SERVE, LIST, 0, AT(allowed_runtimes), "let x-tool-runtime name these; repeatable" },
	{ "cors-origins", "ORIGIN,...", CMD_SERVE, TEXT, 0, AT(cors_origins), "web pages that may call (with --tools, localhost)" },
	{ "api-prefix", "PATH", CMD_SERVE, TEXT, 0, AT(api_prefix), "put this before every route" },
	{ "sandbox", "NAME", CMD_MCP, TEXT, 0, AT(name), "use or make this sandbox (default)" },
	{ "name", "NAME", CMD_CREATE | CMD_SNAPSHOT, TEXT, 0, AT(name), "a name to use in place of the id" },
	{ "snapshot", "SNAPSHOT", CMD_CREATE | CMD_RUN, TEXT, 0, AT(snapshot), "start with the files of this one, by id or name" },
	{ "count", "N", CMD_FORK, QUANTITY, UNIT_COUNT, AT(count), "make this many (1)" },
	{ "label", "K=V", CMD_CREATE | CMD_FORK, LIST, 0, AT(labels), "to find it by; repeatable" },
	{ "label", "K[=V]", CMD_LS, LIST, 0, AT(labels), "only those that have this label; repeatable" },
	{ "env", "K[=V]", CMD_CREATE, LIST, 0, AT(env), "set a variable for all its jobs, or pass yours on; repeatable" },
	{ "egress", "RULE", CMD_CREATE, LIST, 0, AT(egress), "of the profile's hosts only these, or none; repeatable" },
	{ "image", "IMAGE", MAKES_SANDBOX | CMD_DOCTOR, TEXT, 0, AT(image), "use this image" },
	{ "root", "writable", OWN_POLICY, TEXT, 0, AT(root), "make jobs the root of their own copy of the image" },
	{ "backend", "RUNTIME", OWN_POLICY, TEXT, 0, AT(backend), "such as local, vm, kubernetes, podman:IMAGE, docker-container:ID or ssh:TARGET" },
	{ "runtime", "NAME", OWN_POLICY, TEXT, 0, AT(runtime), "one of Docker's runtimes, such as runsc for gVisor, or a runtime class" },
	{ "namespace", "NAME", OWN_POLICY, TEXT, 0, AT(namespace), "where pods are made (cordon-sandboxes)" },
	{ "runner-image", "IMAGE", OWN_POLICY, TEXT, 0, AT(runner_image), "the name under which nodes can get the runner" },
	{ "docker", NULL, OWN_POLICY, SWITCH, 0, AT(docker), "give jobs a Docker daemon of their own, in a VM" },
	{ "deploy", NULL, CMD_MCP, SWITCH, 0, AT(deploy), "the same, with this folder, ports and public egress" },
	{ "emulation", "WHEN", OWN_POLICY, TEXT, 0, AT(emulation), "let a VM go without KVM: never, fallback or always" },
	{ "vm-image", "DIR", OWN_POLICY, TEXT, 0, AT(vm_image), "a guest image other than the default" },
	{ "profile", "NAME", CMD_RUN | CMD_CREATE | CMD_VERIFY | CMD_GITLAB, TEXT, 0, AT(profile), "one of the policy's profiles" },
	{ "memory", "SIZE", MAKES_SANDBOX, QUANTITY, UNIT_BYTES, AT(limits.memory), "memory, scratch files included, such as 512m" },
	{ "cpus", "N", MAKES_SANDBOX, QUANTITY, UNIT_MILLICPUS, AT(limits.millicpus), "CPU time, such as 2 or 0.5" },
	{ "pids", "N", MAKES_SANDBOX, QUANTITY, UNIT_COUNT, AT(limits.pids), "processes and threads at once" },
	{ "disk", "SIZE", MAKES_SANDBOX, QUANTITY, UNIT_BYTES, AT(limits.disk), "the size of /workspace (it shares 5/8 of memory with /tmp)" },
	{ "ttl", "TIME", CMD_CREATE | CMD_FORK, QUANTITY, UNIT_MS, AT(ttl_ms), "end the sandbox after this long; a kept one only stops" },
	{ "ttl", "TIME", CMD_LEASE, QUANTITY, UNIT_MS, AT(ttl_ms), "for this long from now, such as 30m" },
	{ "idle", "TIME", SERVES, QUANTITY, UNIT_MS, AT(idle_ms), "remove a sandbox that is unused this long (1h)" },
	{ "max-sandboxes", "N", CMD_SERVE, QUANTITY, UNIT_COUNT, AT(max_sandboxes), "sandboxes at once, for each key (16)" },
	{ "timeout", "TIME", RUNS_JOB | SERVES, QUANTITY, UNIT_MS, AT(timeout_ms), "end a job after this long, such as 10s" },
	{ "max-output", "SIZE", RUNS_JOB | SERVES, QUANTITY, UNIT_BYTES, AT(max_output), "keep this much of each output" },
	{ "keep", "PART", RUNS_JOB, TEXT, 0, AT(keep), "which part to keep: head, tail or both" },
	{ "env", "K[=V]", RUNS_JOB | SERVES, LIST, 0, AT(env), "set a variable, or pass yours on; repeatable" },
	{ "cwd", "DIR", RUNS_JOB | SERVES, TEXT, 0, AT(cwd), "start in this directory (/workspace)" },
	{ "mount", "HOST[:PATH][:rw]", OWN_POLICY, LIST, 0, AT(mounts), "show a host path, read-only unless :rw; repeatable" },
	{ "user", "UID[:GID]", OWN_POLICY, TEXT, 0, AT(user), "run jobs as this user" },
	{ "user", "NAME[:GROUP]", CMD_EXEC, TEXT, 0, AT(job_user), "under a writable root, one of the image's accounts" },
	{ "seccomp", "debug", OWN_POLICY, TEXT, 0, AT(seccomp), "allow ptrace, for debuggers and LeakSanitizer" },
	{ "egress", "RULE", OWN_POLICY, LIST, 0, AT(egress), "let jobs reach HOST[:PORT], *.DOMAIN or public; repeatable" },
	{ "credential", "NAME@HOST", OWN_POLICY, LIST, 0, AT(credentials), "add your $NAME, unseen, to jobs' HTTPS requests there; repeatable" },
	{ "egress-ca", "FILE", OWN_POLICY, TEXT, 0, AT(egress_ca), "more roots for checking those hosts" },
	{ "egress-proxy", "HOST:PORT", OWN_POLICY, TEXT, 0, AT(egress_proxy), "send that through a company's proxy" },
	{ "ports", "FIRST-LAST", CMD_SERVE, TEXT, 0, AT(ports), "let sandboxes' ports be published on these" },
	{ "publish", "[HERE:]PORT", CMD_PUBLISH, LIST, 0, AT(published), "reach this TCP port from 127.0.0.1 meanwhile; repeatable", 'p' },
	{ "tty", NULL, RUNS_JOB, SWITCH, 0, AT(tty), "give the job a terminal", 't' },
	{ "interactive", NULL, RUNS_JOB, SWITCH, 0, AT(is_ignored), "does nothing, since input is always passed on", 'i' },
	{ "background", NULL, CMD_EXEC, SWITCH, 0, AT(background), "leave the job running, and print its id", 'd' },
	{ "follow", NULL, CMD_LOGS, SWITCH, 0, AT(follow), "go on until the job ends, and exit with its status", 'f' },
	{ "signal", "SIGNAL", CMD_KILL, TEXT, 0, AT(signal), "only send this signal, such as TERM or 15" },
	{ "preview", NULL, CMD_PORT, SWITCH, 0, AT(preview), "print a link to it, on the server's own address" },
	{ "ttl", "TIME", CMD_PORT, QUANTITY, UNIT_MS, AT(ttl_ms), "how long that link works; 1h unless given" },
	{ "forward", NULL, CMD_PORT, SWITCH, 0, AT(forward), "listen on this machine, and tunnel through the API" },
	{ "remove", NULL, CMD_PORT, SWITCH, 0, AT(remove), "withdraw the port" },
	{ "egress", NULL, CMD_AUDIT, SWITCH, 0, AT(lists_egress), "list the hosts that jobs were allowed or refused" },
	{ "profile", "NAME", CMD_AUDIT, TEXT, 0, AT(profile), "with --egress, only this profile's" },
	{ "tenant", "NAME", CMD_AUDIT, TEXT, 0, AT(tenant), "only this tenant's lines, or TENANT/USER's" },
	{ "sandbox", "SANDBOX", CMD_AUDIT, TEXT, 0, AT(name), "only this sandbox's, by id or name" },
	{ "event", "EVENT", CMD_AUDIT, TEXT, 0, AT(event), "only this event, such as job or refused" },
	{ "status", "STATUS", CMD_AUDIT, TEXT, 0, AT(status), "only jobs that ended so, such as timed_out, or with this exit code" },
	{ "job", "ID", CMD_AUDIT, TEXT, 0, AT(job), "only this job's lines" },
	{ "since", "TIME", CMD_AUDIT, TEXT, 0, AT(since), "only from 2h ago, or from 2030-01-31T09:00 UTC" },
	{ "all", NULL, CMD_LS | CMD_STATUS | CMD_SNAPSHOTS, SWITCH, 0, AT(all), "every tenant's, for an admin" },
	{ "all", NULL, CMD_PRUNE, SWITCH, 0, AT(all), "also the named images that no sandbox uses" },
	{ "dry-run", NULL, CMD_RUN, SWITCH, 0, AT(dry_run), "print the isolation settings and run nothing" },
	{ "json", NULL, RUNS_JOB | CMD_CREATE | CMD_LS | CMD_VERIFY | CMD_DOCTOR | CMD_LEASE | CMD_STATUS | CMD_AUDIT | CMD_JOBS | CMD_PORT | CMD_IMAGE | CMD_FORK | CMD_SNAPSHOT | CMD_SNAPSHOTS, SWITCH, 0, AT(json), "print the result as JSON" },
	{ "help", NULL, ~0U, SWITCH, 0, AT(help), "show this help", 'h' },
};
/* clang-format on */

static bool applies(const struct flag *flag, unsigned command)
{
	return flag->commands == ~0U || (flag->commands & command);
}

/* `letter` is the one that is meant of a word such as -it, or 0 for a long flag. */
static const struct flag *find_flag(const char *word, char letter, unsigned command)
{
	const char *name = FORMAT("%.*s", (int)MIN(strcspn(word, "="), NAME_MAX_LENGTH), word);
	const char *bare = name + strspn(name, "-"), *names[COUNT(flags)];
	const struct flag *elsewhere = NULL;
	size_t count = 0;

	for (const struct flag *flag = flags; flag < flags + COUNT(flags); flag++) {
		bool is_named = letter ? letter == flag->letter : streq(name + 2, flag->name);

		if (is_named && applies(flag, command))
			return flag;
		if (is_named && (!letter || !name[2]))
			elsewhere = flag;
		if (applies(flag, command))
			names[count++] = flag->name;
	}
	if (elsewhere)
		fatal("%s: this command does not take it%s", name,
		      elsewhere->commands == OWN_POLICY ? "; a server's policy decides that" : "");

	const char *nearest = text_nearest(bare, (struct strings){ names, count });

	if (text_is_near(bare, nearest))
		fatal("%s: unknown flag; the nearest is --%s", name, nearest);
	fatal("%s: unknown flag; see --help", name);
}

static void set_flag(struct options *options, const struct flag *flag, const char *value)
{
	static const char *outside_policies[] = { "policy", "host", "port", "sandbox", "name" };
	void *member = (char *)options + flag->offset;
	struct error err;

	if (!strings_contain((struct strings){ outside_policies, COUNT(outside_policies) },
			     flag->name))
		options->policy_flag = options->policy_flag ?: flag->name;
	if (flag->commands == OWN_POLICY)
		options->own_policy_flag = options->own_policy_flag ?: flag->name;
	if (flag->kind == SWITCH && value)
		fatal("--%s: it takes no value", flag->name);
	if (flag->kind != SWITCH && (!value || !*value))
		fatal("--%s: it needs a value, %s", flag->name, flag->argument);
	switch (flag->kind) {
	case SWITCH:
		*(bool *)member = true;
		break;
	case TEXT:
		*(const char **)member = value;
		break;
	case LIST:
		strings_add(member, value);
		break;
	case QUANTITY:
		if (quantity_parse(flag->unit, value, member, &err) < 0)
			fatal("--%s: %s", flag->name, err.message);
		if (!*(uint64_t *)member)
			fatal("--%s: %s must be above 0", flag->name, value);
	}
}

void options_parse(struct options *options, unsigned command, int leading, char **words)
{
	bool takes_flags = true;

	for (const char *word; (word = *words++);) {
		const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;

		if (takes_flags && streq(word, "--")) {
			takes_flags = false;
		} else if (!takes_flags || word[0] != '-' || !word[1]) {
			strings_add(&options->operands, word);
			takes_flags &= leading < 0 || options->operands.count <= (size_t)leading;
		} else {
			const char *letter = word[1] != '-' ? word + 1 : "";
			const struct flag *flag = find_flag(word, *letter, command);

			/* Such as -it, -tp 80 or -p80. */
			while (*letter && *++letter && !flag->argument) {
				set_flag(options, flag, value);
				flag = find_flag(word, *letter, command);
			}
			if (*letter)
				value = letter + (*letter == '=');
			if (flag->argument && !value && *words && !streq(*words, "--"))
				value = *words++;
			set_flag(options, flag, value);
		}
	}
}

void options_print_help(unsigned command)
{
	printf("\nFlags:\n");
	for (const struct flag *flag = flags; flag < flags + COUNT(flags); flag++)
		if (applies(flag, command))
			printf("  %-27s%s\n",
			       FORMAT("--%s%s %s", flag->name,
				      flag->letter ? FORMAT(", -%c", flag->letter) : "",
				      flag->argument ?: ""),
			       flag->help);
}
