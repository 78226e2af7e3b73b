/* docker_compose. */
#include <poll.h>

#include "common/base/text.h"
#include "runner/deploy/bindings.h"

static const char *find_file(const struct tool_call *call)
{
	static const char *const usual[] = { "compose.yaml", "compose.yml", "docker-compose.yaml",
					     "docker-compose.yml" };

	if (*call_text(call, "file"))
		return deploy_path(call, call_text(call, "file"));
	for (size_t i = 0; i < COUNT(usual); i++)
		if (access(usual[i], F_OK) == 0)
			return deploy_path(call, usual[i]);
	return NULL;
}

/* Left to find the file, Compose also takes the override that lies beside it. */
static struct command *compose(const struct tool_call *call, const char *words)
{
	const char *file =
		*call_text(call, "file") ? text_make("--file=%s", find_file(call)) : NULL;

	return command_extend(command_new(call, "docker compose --ansi=never", file), words, NULL);
}

/* Otherwise one service's request to another would go to the proxy, which knows no such host. */
static void keep_services_from_proxy(const struct tool_call *call)
{
	static const char path[] = SANDBOX_DOCKER_CONFIG "/config.json",
			  draft[] = SANDBOX_DOCKER_CONFIG "/config.new";
	static const char key[] = "\"noProxy\": \"";
	static char config[64 * KIB];
	struct command *services = compose(call, "--profile=* config --services");
	const char *list, *added = "";

	if (command_run(services)->status != 0 ||
	    file_read_text(AT_FDCWD, path, config, sizeof(config)) < 0 ||
	    strlen(config) == sizeof(config) - 1 || !(list = strstr(config, key)))
		return;
	list += strlen(key);

	const char *listed = text_make(",%.*s,", (int)strcspn(list, "\""), list);

	for (char *rest = text_make("%s", services->output), *name; (name = strsep(&rest, "\n"));)
		if (text_is_made_of(name, CHARS_ALNUM "._-") &&
		    !strstr(listed, text_make(",%s,", name)))
			added = text_make("%s%s,", added, name);

	const char *whole = text_make("%.*s%s%s", (int)(list - config), config, added, list);

	if (file_create_text(AT_FDCWD, draft, O_TRUNC, 0600, whole) == 0)
		rename(draft, path);
}

/* Says how each service is, and the log of each that has failed. */
static bool check_services(const struct tool_call *call)
{
	struct command *ps = compose(call, "ps --all"),
		       *logs = compose(call, "logs --no-color --tail=40 --");
	size_t unfailed = logs->count;

	poll(NULL, 0, SETTLING_MS);
	command_add(ps, "--format={{.Service}}: {{.Status}}");
	say_output(command_run(ps));
	for (char *rest = text_make("%s", ps->output), *line; (line = strsep(&rest, "\n"));)
		if ((strstr(line, ": Exited") && !strstr(line, ": Exited (0)")) ||
		    strstr(line, ": Restarting"))
			command_add(logs, strsep(&line, ":"));
	if (logs->count == unfailed)
		return true;
	say("The end of the log of what has failed:");
	say_output(command_run(logs));
	return false;
}

static const char *words_for(const char *action)
{
	static const char *const special[][2] = { { "up", "up --detach --build --quiet-pull" },
						  { "logs", "logs --no-color --tail=200" },
						  { "exec", "exec --no-TTY" },
						  { "run", "run --no-TTY --rm" },
						  { "rm", "rm --force" } };

	for (size_t i = 0; i < COUNT(special); i++)
		if (streq(action, special[i][0]))
			return special[i][1];
	return action;
}

bool deploy_compose(const struct tool_call *call)
{
	static const char *only_look[] = { "ps", "logs", "config", "images", "top",
					   "ls", "port", "exec",   "version" };
	const char *action = *call_text(call, "action") ? call_text(call, "action") : "up";
	bool is_up = streq(action, "up"),
	     takes_command = streq(action, "exec") || streq(action, "run");
	bool changes = !strings_contain((struct strings){ only_look, COUNT(only_look) }, action);

	if (!text_is_made_of(action, CHARS_LOWER))
		return say_failure(
			"action: \"%.64s\" is not one of Compose's, such as up, down, ps or logs. "
			"Flags go in extraArgs.",
			action);
	if (!find_file(call))
		return say_failure("There is no compose.yaml or docker-compose.yaml in %s. Give "
				   "`file`, or write one with docker_init.",
				   deploy_path(call, ""));

	struct command *command = compose(call, words_for(action));
	const char *before = changes ? bindings_read(call) : "";

	if (is_up || streq(action, "run") || streq(action, "create"))
		keep_services_from_proxy(call);
	command_extend(command, takes_command ? "-- $service @extraArgs" : "@extraArgs -- $service",
		       NULL);

	bool succeeded = command_run(command)->status == 0 && is_up ? check_services(call)
								    : say_output(command);

	if (changes)
		bindings_report(call, before);
	return succeeded;
}
