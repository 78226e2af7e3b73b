/* docker_status, docker_resources and docker_curl. */
#include <inttypes.h>
#include <mntent.h>

#include "common/base/text.h"
#include "runner/deploy/bindings.h"

#define WARNING_PERCENT 85
#define PAGE_CHARACTERS 4000

/* By the table, since statfs() on 9p gives the type of the host's file system. */
static const char *workspace_mode(void)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	const char *mode = "on the VM's own disk";

	for (const struct mntent *mount; table && (mount = getmntent(table));)
		if (streq(mount->mnt_dir, SANDBOX_WORKSPACE) && streq(mount->mnt_type, "9p"))
			mode = hasmntopt(mount, "rw") ? "the host's folder, writable"
						      : "the host's folder, read-only";
	if (table)
		endmntent(table);
	return mode;
}

static uint64_t memory_counter(const char *name)
{
	return deploy_kernel_counter("/proc/meminfo", name) * KIB;
}

bool deploy_status(const struct tool_call *call)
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

bool deploy_resources(const struct tool_call *call)
{
	uint64_t total = memory_counter("MemTotal:");
	double load = 0;

	getloadavg(&load, 1);
	say_usage("Memory", (struct usage){ total - memory_counter("MemAvailable:"), total },
		  "Stop a container, or raise the profile's `memory`.");
	say_usage("Disk", deploy_disk(), "Run docker_prune, or raise the profile's `disk`.");
	say("CPUs: %ld, with a load of %.2f\n", sysconf(_SC_NPROCESSORS_ONLN), load);
	if (!say_output(command_do(call, "docker system df", NULL)))
		return false;
	say("%s", "");
	return say_output(
		command_do(call, "docker stats --no-stream",
			   "--format=table {{.Name}}\t{{.CPUPerc}}\t{{.MemUsage}}\t{{.PIDs}}"));
}

/* The same URL, with the VM's own port; or NULL. Nothing is ever asked of the host. */
static const char *inside_url(const struct tool_call *call, const char *url)
{
	const char *scheme = after_prefix(url, "https://") ? "https://" : "http://";
	const char *host = after_prefix(url, scheme) ?: url;
	const char *number = after_prefix(host, "127.0.0.1:") ?: after_prefix(host, "localhost:");
	char *rest = NULL;
	uint64_t port = number && strspn(number, CHARS_DIGIT)
				? bindings_behind(call, strtoull(number, &rest, 10))
				: 0;

	return port && (!*rest || strchr("/?#", *rest))
		       ? text_make("%s127.0.0.1:%" PRIu64 "%s", scheme, port, rest)
		       : NULL;
}

static size_t size_of_characters(const char *text, size_t count)
{
	size_t size = 0;

	while (text[size] && (utf8_is_continuation((uint8_t)text[size]) || count--))
		size++;
	return size;
}

/* A reply that has begun is worth showing, even if it never ended. */
static bool say_reply(const char *reply)
{
	const char *end = strstr(reply, "\r\n\r");

	if (!after_prefix(reply, "HTTP/") || !end)
		return say_failure("%s", reply);

	const char *head = text_make("%.*s", (int)(end - reply), reply);
	const char *status = head + strcspn(head, " "),
		   *header = strcasestr(head, "\nContent-Type:");
	const char *type = header ? header + strlen("\nContent-Type:") : " none";
	const char *page = after_prefix(end, "\r\n\r\n") ?: "";
	size_t size = size_of_characters(page, PAGE_CHARACTERS);

	say("Status:%.*s\nContent-Type:%.*s\n\n%.*s%s", (int)strcspn(status, "\r"), status,
	    (int)strcspn(type, "\r"), type, (int)size, page,
	    page[size] ? "\n[the rest is left out]" : "");
	return true;
}

bool deploy_curl(const struct tool_call *call)
{
	const char *url = inside_url(call, call_text(call, "url")),
		   *method = call_text(call, "method");
	struct command *curl = command_new(
		call,
		"curl --disable --silent --show-error --globoff --noproxy * --insecure --include",
		NULL);

	if (!url) {
		say("url: only a TCP port that this sandbox has published can be fetched, as "
		    "http://127.0.0.1:PORT/PATH.%s",
		    *call_text(call, "published") ? "" : " It has published none.");
		bindings_say_published(call);
		return false;
	}
	if (*method && !text_is_made_of(method, CHARS_ALNUM))
		return say_failure("method: expected a word such as GET or POST.");

	const char *const options[][2] = {
		{ "--max-time", text_make("%" PRId64, MAX(call_number(call, "timeoutSec"), 1)) },
		{ "--request", streq(method, "HEAD") ? "" : method },
		{ "--header", *call_text(call, "body") ? "Content-Type: application/json" : "" },
		{ "--data-raw", call_text(call, "body") },
		{ "--header", "Expect:" },
		{ "--url", url },
	};

	for (size_t i = 0; i < COUNT(options); i++)
		if (*options[i][1]) {
			command_add(curl, options[i][0]);
			command_add(curl, options[i][1]);
		}
	if (streq(method, "HEAD"))
		command_add(curl, "--head");
	curl->keeps_head = true;
	return say_reply(command_run(curl)->output);
}
