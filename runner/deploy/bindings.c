#include "runner/deploy/bindings.h"

/* A line for each: "\n8080/tcp /web:3000". A port of Docker's choice is blank until it runs. */
#define EACH_OF(map)                                                                               \
	"{{range $inside, $all := " map "}}{{range $all}}{{$part := split (print $inside) \"/\"}}" \
	"\n{{.HostPort}}/{{index $part 1}} {{$.Name}}:{{index $part 0}}{{end}}{{end}}"

static const char *inspect_all(const struct tool_call *call, const char *listing,
			       const char *format)
{
	const struct command *found = command_do(call, listing, NULL);
	struct command *inspect = command_new(call, "docker container inspect", format);
	char *ids = text_make("%s", found->output);

	if (found->status != 0 || !*ids)
		return found->status == 0 ? "" : NULL;
	for (const char *id; (id = strsep(&ids, "\n"));)
		command_add(inspect, id);
	return command_run(inspect)->status == 0 ? inspect->output : NULL;
}

const char *bindings_read(const struct tool_call *call)
{
	if (!*call_text(call, "published"))
		return "";
	return inspect_all(call, "docker ps --quiet --all",
			   "--format=" EACH_OF(".NetworkSettings.Ports")
				   EACH_OF(".HostConfig.PortBindings"))
		       ?: "";
}

/* Takes the next line that has a number and that `seen` lacks, and adds it there. */
static char *next_port(char **lines, const char **seen, const char **owner)
{
	for (char *line; (line = strsep(lines, "\n"));) {
		char *port = strsep(&line, " ");
		const char *mark = text_make("\n%s ", port);

		if (!line || *port == '/' || strstr(*seen, mark))
			continue;
		*seen = text_make("%s%s", *seen, mark);
		*owner = line + (*line == '/');
		return port;
	}
	return NULL;
}

void bindings_report(const struct tool_call *call, const char *before)
{
	const char *after = inspect_all(call, "docker ps --quiet",
					"--format=" EACH_OF(".NetworkSettings.Ports"));
	const char *seen = "", *owner;

	if (!after) {
		say("[the containers' ports could not be read, so none was published or "
		    "withdrawn]");
		return;
	}
	for (char *lines = text_make("%s", after), *port;
	     (port = next_port(&lines, &seen, &owner));)
		printf("%c%s %s%c", DEPLOY_PUBLISH, port, owner, '\0');
	for (char *lines = text_make("%s", before), *port;
	     (port = next_port(&lines, &seen, &owner));)
		printf("%c%s%c", DEPLOY_WITHDRAW, port, '\0');
}

/* Each is "ADDRESS:HOST_PORT PORT/PROTOCOL". */
void bindings_say_published(const struct tool_call *call)
{
	size_t at = 0;

	for (const char *each; (each = call_next(call, "published", &at));)
		say("On the host, %.*s leads to the VM's%s.", (int)strcspn(each, " "), each,
		    each + strcspn(each, " "));
}

uint64_t bindings_behind(const struct tool_call *call, uint64_t host_port)
{
	size_t at = 0;
	char *rest;

	for (const char *each; (each = call_next(call, "published", &at));)
		if (strrchr(each, ':') &&
		    strtoull(strrchr(each, ':') + 1, &rest, 10) == host_port &&
		    strstr(rest, "/tcp"))
			return strtoull(rest, NULL, 10);
	return 0;
}
