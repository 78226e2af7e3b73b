/* The container backends: one exec in a container that we never stop. Runs in a launcher. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/launch/attached/attach.h"
#include "broker/launch/docker/engine.h"

#define TAR_BLOCK 512
#define ID_PREFIX_MIN 12

struct host {
	struct engine engine;
	char id[64 + 1];
	bool has_read_only_root;
	const char *user; /* empty for the container's own */
};

static int inspect(struct host *host, const char *target, struct error *err)
{
	const struct engine_request request = { "GET", FORMAT("/containers/%s/json", target),
						.interruptible = true };
	AUTO_JSON json_t *found = NULL;
	int status = engine_call(&host->engine, request, &found, err);
	const char *name = text_at(found, "Name");

	if (status != 404 && !found)
		return -1;
	snprintf(host->id, sizeof(host->id), "%s", text_at(found, "Id"));
	/* If nothing has a name such as "db", the engine takes it for the start of an id. */
	if (!text_is_made_of(host->id, CHARS_HEX) ||
	    !(streq(name + (*name == '/'), target) || strlen(target) >= ID_PREFIX_MIN))
		return error_set(
			err, ERR_UNAVAILABLE,
			"there is no such container; give its name, or %d or more digits of its id",
			ID_PREFIX_MIN);
	if (json_at(found, "Config", "Labels", "cordon.sandbox"))
		return error_set(err, ERR_DENIED,
				 "it is a Cordon sandbox, which only its own tenant may enter");
	if (!streq(text_at(found, "State", "Status"), "running"))
		return error_set(
			err, ERR_UNAVAILABLE,
			"it is not running (%.32s); Cordon never starts someone else's container",
			json_text_or(json_at(found, "State"), "Status", "unknown"));
	host->has_read_only_root = json_is_true(json_at(found, "HostConfig", "ReadonlyRootfs"));
	return 0;
}

/* Takes `command`. An empty user or directory is the container's own. Returns its connection. */
static int start_exec(struct host *host, json_t *command, const char *user, const char *cwd,
		      struct error *err)
{
	AUTO_JSON json_t *settings =
		json_pack("{so ss ss sb sb sb}", "Cmd", command, "User", user, "WorkingDir", cwd,
			  "AttachStdin", true, "AttachStdout", true, "AttachStderr", true);
	AUTO_JSON json_t *how = json_pack("{sb sb}", "Detach", false, "Tty", false);
	AUTO_JSON json_t *created = NULL;
	struct engine_request request = { "POST", FORMAT("/containers/%s/exec", host->id),
					  settings };

	if (!engine_succeeded(engine_call(&host->engine, request, &created, err)))
		return -1;
	request.path = FORMAT("/exec/%s/start", text_at(created, "Id"));
	request.body = how;
	request.upgrade = true;
	return engine_connect(&host->engine, request, err);
}

static int enter(struct host *host, struct attachment *attachment, json_t *command, bool is_shell,
		 struct error *err)
{
	if ((attachment->fd = start_exec(host, command, host->user, "", err)) < 0)
		return -1;
	attachment->demuxer = (struct demuxer){ .was_greeted = true };
	if (attach_start(attachment, is_shell, err) == 0)
		return 0;
	attach_close(attachment);
	return -1;
}

/* A tar archive of one file, which is root's and which anyone may run. */
static int upload(struct host *host, const char *name, struct slice content, struct error *err)
{
	size_t size = (content.size / TAR_BLOCK + 4) * TAR_BLOCK;
	AUTO_FREE char *tar = calloc(1, size);
	const struct engine_request request = { "PUT",
						FORMAT("/containers/%s/archive?path=/", host->id),
						.archive = { (const uint8_t *)tar, size } };
	unsigned checksum = 0;

	if (!tar)
		return error_no_memory(err);
	snprintf(tar, 100, "%s", name);
	/* From the mode on: uid, gid, size, time, checksum and type. */
	snprintf(tar + 100, 58, "0000755 0000000 0000000 %011zo %011o %8s0", content.size, 0, "");
	for (size_t i = 0; i < TAR_BLOCK; i++)
		checksum += (uint8_t)tar[i];
	snprintf(tar + 148, 8, "%06o", checksum);
	memcpy(tar + TAR_BLOCK, content.bytes, content.size);
	return engine_succeeded(engine_call(&host->engine, request, NULL, err)) ? 0 : -1;
}

/* For an image with no shell. The engine cannot reach a tmpfs, so the file goes in the root. */
static int enter_by_upload(struct host *host, struct attachment *attachment, struct error *err)
{
	struct error ignored;
	const char *path = FORMAT("/" ATTACHED_PREFIX "%s", attachment->launch->id);

	if (host->has_read_only_root)
		return error_set(err, ERR_UNAVAILABLE,
				 "there is nowhere to put the runner, since its root is read-only");
	if (upload(host, path + 1, attachment->runner, err) < 0)
		return -1;

	int result = enter(host, attachment, json_pack("[ss]", path, "--guest"), false, err);
	/* A runner that is root has removed its own file, and this exec then fails. */
	int removal = start_exec(host, json_pack("[ss]", path, "--remove"), "0", "/", &ignored);

	attach_close(&(struct attachment){ .fd = removal });
	return result;
}

static int start_runner(struct host *host, struct attachment *attachment, struct error *err)
{
	if (inspect(host, attachment->launch->target, err) < 0)
		return -1;
	if (enter(host, attachment, json_pack("[s]", "sh"), true, err) == 0)
		return 0;

	const char *by_shell = FORMAT("%s", err->message);

	/* After any other failure the runner would not start either, and so not remove itself. */
	if (!strstr(by_shell, "executable file") && !strstr(by_shell, "nowhere to put"))
		return -1;
	if (enter_by_upload(host, attachment, err) < 0)
		return error_append(err, "; and through its shell: %s", by_shell);
	return 0;
}

/* Root needs a capability only to reach an ordinary user's engine. */
static int drop_capabilities(const struct engine *engine, struct error *err)
{
	struct stat status;
	bool is_ours = stat(engine->socket, &status) == 0 && status.st_uid == geteuid();

	return launcher_keep_capabilities(is_ours ? 0 : CAPABILITY(DAC_OVERRIDE), err);
}

static void run(struct launch *launch, struct error *cause)
{
	const char *user = FORMAT("%" PRIu64 ":%" PRIu64, launch->uid, launch->gid);
	struct host host = { .user = launch->has_user ? user : "" };
	struct attachment attachment;

	if (attach_init(&attachment, launch, cause) == 0 &&
	    engine_init(&host.engine, launch, cause) == 0 &&
	    drop_capabilities(&host.engine, cause) == 0 &&
	    start_runner(&host, &attachment, cause) == 0) {
		attach_relay(&attachment);
		attach_close(&attachment);
		if (inspect(&host, host.id, cause) == 0)
			launcher_explain_end(launch, -1, false, &attachment.demuxer.tail, cause);
	}
	error_prefix(cause, "container %s", launch->target);
	engine_done(&host.engine);
}

const struct backend_driver container_driver = { run };
