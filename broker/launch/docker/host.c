#include "broker/launch/docker/host.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/wire/engine_info.h"

#define INFO_TIMEOUT_MS (10 * SECOND_MS)
#define MOUNTS_CONF_MAX (64 * KIB)

static json_t *ask_info(const struct engine *engine)
{
	const struct engine_request request = { "GET", "/info", .interruptible = true,
						.timeout_ms = INFO_TIMEOUT_MS };
	json_t *info = NULL;

	engine_call(engine, request, &info, &(struct error){ 0 });
	return info;
}

/* The answer is slow, so only an engine that is ours is asked. That may be a proxy for root's. */
bool host_has_our_rootless_docker(const struct engine *engine)
{
	AUTO_JSON json_t *info = engine->is_ours && !engine->is_podman ? ask_info(engine) : NULL;

	return engine_info_has_option(info, "name=rootless");
}

void host_explain_failure(const struct engine *engine, struct error *err)
{
	AUTO_JSON json_t *info = ask_info(engine);

	if (engine_info_obstacle(info))
		error_append(err, "; %s", engine_info_obstacle(info));
}

/* Without SELinux this would only store a text. A failure leaves the container with less. */
void host_label_for_containers(const char *path)
{
	static const char label[] = "system_u:object_r:container_file_t:s0";

	if (access("/sys/fs/selinux/enforce", F_OK) == 0)
		lsetxattr(path, "security.selinux", label, sizeof(label), 0);
}

bool host_delegates(const char *controller)
{
	const char *path =
		FORMAT(CGROUP_ROOT "/user.slice/user-%u.slice/user@%u.service/cgroup.controllers",
		       geteuid(), geteuid());
	char names[256];

	if (geteuid() == 0 || file_read_text(AT_FDCWD, path, names, sizeof(names)) < 0)
		return true;
	for (char *rest = names, *name; (name = strsep(&rest, " \n"));)
		if (streq(name, controller))
			return true;
	return false;
}

/*
 * In a user namespace, as with userns-remap, Docker mounts the cgroups writable. This list replaces
 * its own, and each entry holds for one mount, of which version 1 has one for each controller.
 */
json_t *host_read_only_paths(void)
{
	AUTO_JSON json_t *paths = json_pack("[ssssss]", "/proc/bus", "/proc/fs", "/proc/irq",
					    "/proc/sys", "/proc/sysrq-trigger", CGROUP_ROOT);
	DIR *controllers = cgroup_is_v2() ? NULL : opendir(CGROUP_ROOT);
	int failed = 0;

	for (const struct dirent *entry; controllers && (entry = readdir(controllers));)
		if (entry->d_type == DT_DIR && *entry->d_name != '.')
			failed |= json_array_append_new(
				paths, json_sprintf(CGROUP_ROOT "/%s", entry->d_name));
	if (controllers)
		closedir(controllers);
	return failed ? NULL : json_incref(paths);
}

/* Podman reads only the first that is there. */
static int read_mounts_conf(struct buffer *text)
{
	const char *const files[] = {
		FORMAT("%s/.config/containers/mounts.conf", getenv("HOME") ?: ""),
		"/etc/containers/mounts.conf", "/usr/share/containers/mounts.conf"
	};

	for (size_t i = geteuid() == 0; i < COUNT(files); i++) {
		AUTO_FD int file = open(files[i], O_RDONLY | O_CLOEXEC);

		if (file >= 0)
			return read_all(file, text, MOUNTS_CONF_MAX);
	}
	return 0;
}

/* No setting turns these off. A line is HOST or HOST:PATH. */
json_t *host_podmans_own_mounts(void)
{
	/* The usual one, in case the engine sees other settings than we do. */
	AUTO_JSON json_t *paths = json_pack("{sb}", "/run/secrets", true);
	AUTO_BUFFER struct buffer text = { 0 };
	int failed = read_mounts_conf(&text) | buffer_append(&text, "", 1);
	char *rest = failed ? NULL : unconst(buffer_bytes(&text));

	for (char *line; (line = strsep(&rest, "\r\n"));) {
		const char *source = strsep(&line, ":");
		struct stat status = { .st_mode = S_IFDIR };

		if (*source == '/' && (stat(source, &status) == 0 || errno != ENOENT))
			failed |= json_object_set_new(paths, line ?: source,
						      json_boolean(S_ISDIR(status.st_mode)));
	}
	return failed ? NULL : json_incref(paths);
}
