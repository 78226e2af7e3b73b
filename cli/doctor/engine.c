/* Whether Docker or Podman can be used, and what it can limit. Every trial has `pull: never`. */
#include <grp.h>
#include <sys/stat.h>

#include "cli/client.h"
#include "cli/doctor/doctor.h"
#include "common/base/cgroup_limits.h"
#include "common/base/text.h"
#include "common/wire/engine_info.h"

/* To be told that this is missing, the broker has to reach the engine and agree on a version. */
#define ABSENT_IMAGE "cordon.invalid/absent"

#define INFO_TIMEOUT_SECONDS 5

#define BOOT_WITH(options)                                                                         \
	"echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX " options "\"' | "                         \
	"sudo tee /etc/default/grub.d/cgroups.cfg && sudo update-grub # then reboot"

static const char *access_remedy(struct engine_choice engine)
{
	bool is_docker = streq(engine.backend, "docker");
	struct stat status;

	if (!engine.socket)
		return "sudo apt install podman";
	if (access(engine.socket, W_OK) == 0 || errno != EACCES)
		return is_docker ? "command -v dockerd || sudo apt install docker.io; sudo "
				   "systemctl restart docker"
				 : "sudo systemctl restart podman.socket";
	if (stat(engine.socket, &status) < 0 || status.st_gid == 0 || !(status.st_mode & S_IWGRP))
		return "sudo \"$(command -v cordon)\" serve --policy FILE # and be its client";

	const struct group *group = getgrgid(status.st_gid);

	return xasprintf("sudo usermod -aG %s \"$USER\" # this amounts to root; then log in again",
			 group && text_is_name(group->gr_name) ? group->gr_name
							       : xasprintf("%u", status.st_gid));
}

static const char *limits_remedy(struct engine_choice engine)
{
	/* A rootless engine gets its cgroups where a local sandbox does, and none of version 1. */
	if (geteuid() != 0 && (!engine.socket || after_prefix(engine.socket, "/run/user/")))
		return cgroup_is_v2() ? local_limits_remedy()
				      : BOOT_WITH("systemd.unified_cgroup_hierarchy=1");
	return BOOT_WITH("cgroup_enable=memory swapaccount=1");
}

static json_t *ask_info(struct engine_choice engine)
{
	json_t *info = NULL;
	const struct request request = { "GET", .path = "/info", .answer = &info,
					 .timeout_s = INFO_TIMEOUT_SECONDS };
	struct error ignored;

	if (!engine.socket)
		return NULL;
	client_use(xasprintf("unix:%s", engine.socket));
	if (client_send(&request, &ignored) == 0)
		return info;
	json_decref(info);
	return NULL;
}

/* A trial has no mounts, and there may be no image for one. */
static void examine_confinement(const char *name, const json_t *info)
{
	if (engine_info_obstacle(info))
		findings_add(xasprintf("%s_confinement", name), HEALTH_WARN, NULL, "%s",
			     engine_info_obstacle(info));
}

/* With no image no container can start, so we can only report what the engine says. */
static void examine_stated_limits(const char *name, struct engine_choice engine, const json_t *info)
{
	static const struct {
		const char *field, *limit;
	} abilities[] = { { "MemoryLimit", "memory" },
			  { "SwapLimit", "swap" },
			  { "CpuCfsQuota", "cpus" },
			  { "PidsLimit", "pids" } };
	const char *lacking = "";

	if (!info) {
		findings_add(name, HEALTH_WARN, NULL, "the engine does not say what it can limit");
		return;
	}
	for (size_t i = 0; i < COUNT(abilities); i++)
		if (!json_flag(info, abilities[i].field))
			lacking = xasprintf("%s%s%s", lacking, *lacking ? ", " : "",
					    abilities[i].limit);
	findings_add(name, *lacking ? HEALTH_WARN : HEALTH_OK,
		     *lacking ? limits_remedy(engine) : NULL,
		     "the engine says that it %s %s; this is untried until it has an image to try",
		     *lacking ? "cannot limit" : "can limit",
		     *lacking ? lacking : "memory, swap, cpus and pids");
}

bool examine_engine(const char *name, struct engine_choice engine)
{
	AUTO_JSON json_t *settings =
		json_pack("{ss ss* s[s] ss}", "backend", engine.backend, "socket", engine.socket,
			  "images", engine.image ?: ABSENT_IMAGE, "pull", "never");
	const char *limits_name = xasprintf("%s_limits", name);
	const char *where = engine.socket ?: "its usual socket";
	struct error err;
	bool started = trial_of_settings(settings, NULL, &err) == 0;

	if (started || trial_lacked_limits(&err)) {
		AUTO_JSON json_t *info = ask_info(engine);

		findings_add(name, HEALTH_OK, NULL, "%s at %s started a container", engine.backend,
			     where);
		findings_add(limits_name, started ? HEALTH_OK : HEALTH_WARN,
			     started ? NULL : limits_remedy(engine), "%s",
			     started ? "it got limits on memory, swap, cpus and pids"
				     : err.message);
		examine_confinement(name, info);
		return true;
	}
	if (!strstr(err.message, "is not on this host")) {
		bool is_unreachable =
			strstr(err.message, "cannot reach") || strstr(err.message, "did not");

		findings_add(name, engine.is_needed ? HEALTH_FAIL : HEALTH_WARN,
			     is_unreachable ? access_remedy(engine) : NULL, "%s", err.message);
		return false;
	}
	/* The broker has accepted the name, so it holds nothing that a shell would act on. */
	if (engine.image)
		findings_add(name, HEALTH_WARN,
			     xasprintf("%s pull %s", engine.backend, engine.image),
			     "%s answers at %s, but lacks the image %s", engine.backend, where,
			     engine.image);
	else
		findings_add(name, HEALTH_OK, NULL, "%s answers at %s", engine.backend, where);

	AUTO_JSON json_t *info = ask_info(engine);

	if (engine.socket)
		examine_stated_limits(limits_name, engine, info);
	examine_confinement(name, info);
	return false;
}
