/* The engine ignores a field that it does not know, so only attestation proves any of this. */
#include "broker/launch/docker/settings.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>

#include "broker/launch/disk/disk.h"
#include "broker/launch/docker/host.h"
#include "broker/launch/image_user.h"
#include "broker/launch/launcher.h"
#include "broker/launch/mounts/sources.h"
#include "common/wire/identity.h"
#include "common/wire/scratch.h"

#define CPU_PERIOD_US 100000
#define FIRST_USERS_GROUP 1000 /* those below are the system's */

/* The parts of the request that vary in number, in the form that the engine wants. */
struct parts {
	const struct launch *launch;
	bool is_podman;
	json_t *tmpfs; /* Docker has these apart from the other mounts, by path */
	json_t *mounts, *command, *groups;
	char runner[PATH_MAX]; /* in the container */
	int failed;
};

static void add_mount(struct parts *parts, json_t *mount)
{
	parts->failed |= json_array_append_new(parts->mounts, mount);
}

/*
 * Podman 4 knows only some of tmpfs's options, and looks at the start of each. So the limit on
 * inodes and the owner are appended to the size, which is why its imitation of Docker's request
 * will not do.
 */
static void add_tmpfs(struct parts *parts, struct scratch_mount mount)
{
	struct tmpfs_options options =
		scratch_options(mount.bytes, parts->launch->uid, parts->launch->gid, mount.mode);

	parts->failed |= json_object_set_new(parts->tmpfs, mount.path,
					     json_sprintf("rw,exec,nosuid,nodev,%s", options.text));
	if (parts->is_podman)
		add_mount(parts, json_pack("{ss ss ss s[ssssss]}", "type", "tmpfs", "source",
					   "tmpfs", "destination", mount.path, "options", "rw",
					   "exec", "nosuid", "nodev", "notmpcopyup", options.text));
}

/* A VOLUME with nothing mounted at exactly its path becomes host disk with no quota. */
static int cover_volumes(struct parts *parts, json_t *declared, struct error *err)
{
	AUTO_ARENA struct arena paths = { 0 };
	struct scratch_mount volumes[VOLUMES_MAX];
	ssize_t count = launch_volumes(parts->launch, declared, &paths, volumes, err);

	for (ssize_t i = 0; i < count; i++)
		add_tmpfs(parts, volumes[i]);
	return count < 0 ? -1 : 0;
}

/* Before API 1.44, what is mounted below a read-only bind stays writable; so leave it out. */
static void add_bind(struct parts *parts, const char *host, const char *path, bool writable)
{
	if (parts->is_podman)
		add_mount(parts, json_pack("{ss ss ss s[ss]}", "type", "bind", "source", host,
					   "destination", path, "options",
					   writable ? "rbind" : "bind", writable ? "rw" : "ro"));
	else
		add_mount(parts, json_pack("{ss ss ss sb s{sb}}", "Type", "bind", "Source", host,
					   "Target", path, "ReadOnly", !writable, "BindOptions",
					   "NonRecursive", !writable));
}

/* The engine finds a source by its name, so the runner is told which file it must get. */
static void add_inode(struct parts *parts, const struct source *source, const char *path)
{
	/* gVisor numbers all files anew. */
	if (source && source->kind != COVER_BLANK && !runtime_is_gvisor(parts->launch->runtime))
		parts->failed |= json_array_append_new(
			parts->command, json_sprintf("%ju:%ju:%s", (uintmax_t)source->device,
						     (uintmax_t)source->inode, path));
}

static void add_covered(struct parts *parts, size_t index, const char *blank)
{
	const struct launch *launch = parts->launch;
	const char *host = launch->mount_hosts.items[index],
		   *top = launch->mount_paths.items[index];
	const struct source *cover;
	char path[PATH_MAX];

	add_bind(parts, host, top, launch_mount_is_writable(launch, index));
	add_inode(parts, source_find(SOURCE_MOUNT, host), top);
	for (size_t i = 0; (cover = source_at(i)); i++) {
		const char *below = source_path_in(cover, launch, index);

		if (!below)
			continue;
		parts->failed |= path_format(path, "%s%s", top, below);
		add_bind(parts, cover->kind == COVER_BLANK ? blank : cover->host, path,
			 cover->kind == COVER_PIN);
		add_inode(parts, cover, path);
	}
}

static void add_binds(struct parts *parts, const char *identity_dir)
{
	const struct launch *launch = parts->launch;

	add_bind(parts, launch->runner_path, parts->runner, false);
	/* gVisor mounts no socket. A runner that finds none uses the attached stream. */
	if (!runtime_is_gvisor(launch->runtime))
		add_bind(parts, FORMAT("%s/" HANDOFF_NAME, identity_dir), SANDBOX_HANDOFF, false);
	for (size_t i = 0; i < IDENTITY_FILES; i++)
		if (!strings_contain(launch->mount_paths, identity_paths[i]))
			add_bind(parts, FORMAT("%s/%s", identity_dir, identity_name(i)),
				 identity_paths[i], false);
	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		add_covered(parts, i, FORMAT("%s/" BLANK_NAME, identity_dir));
}

static bool has_mount_at(const struct parts *parts, const char *path)
{
	for (size_t i = 0; i < json_array_size(parts->mounts); i++)
		if (streq(text_at(json_array_get(parts->mounts, i), "destination"), path))
			return true;
	return false;
}

/* Podman leaves out a mount of its own where the request has one. */
static void displace_podmans_mounts(struct parts *parts, const char *blank)
{
	AUTO_JSON json_t *paths = host_podmans_own_mounts();
	const char *path;
	json_t *is_directory;

	parts->failed |= !paths;
	json_object_foreach(paths, path, is_directory) {
		if (has_mount_at(parts, path))
			continue;
		if (json_is_false(is_directory))
			add_bind(parts, blank, path, false);
		else
			add_mount(parts, json_pack("{ss ss ss s[sss]}", "type", "tmpfs", "source",
						   "tmpfs", "destination", path, "options", "ro",
						   "notmpcopyup", "size=4k"));
	}
}

/* systemd takes whole percents, and runc rounds up for it, which would be over the limit. */
static json_int_t cpu_quota_us(const struct limits *limits)
{
	return (json_int_t)(limits->millicpus / 10 * CPU_PERIOD_US / 100);
}

/* An engine's own /dev/pts has no limit, and a volume is Docker's one way to mount another. */
static json_t *terminals(const struct launch *launch, bool is_podman)
{
	if (is_podman)
		return json_pack("{ss ss ss s[s]}", "type", "devpts", "source", "devpts",
				 "destination", "/dev/pts", "options", TERMINAL_OPTIONS);
	/* clang-format off */
	return json_pack("{ss ss s{sb s{ss ss} s{ss s{ss ss ss}}}}",
		"Type", "volume",
		"Target", "/dev/pts",
		"VolumeOptions",
			"NoCopy", true,
			"Labels", "cordon.server", launch->server_id, "cordon.sandbox", launch->id,
			"DriverConfig",
				"Name", "local",
				"Options", "type", "devpts", "device", "devpts", "o", TERMINAL_OPTIONS);
	/* clang-format on */
}

static json_t *docker_limit(const char *name, uint64_t most)
{
	return json_pack("{ss sI sI}", "Name", name, "Soft", (json_int_t)most, "Hard",
			 (json_int_t)most);
}

static json_t *for_docker(const struct parts *parts, const json_t *image)
{
	const struct launch *launch = parts->launch;
	const struct limits *limits = &launch->limits;
	/* gVisor counts RLIMIT_NPROC within each sandbox. */
	json_t *ulimits = runtime_is_gvisor(launch->runtime)
				  ? json_pack("[oo]", docker_limit("nofile", limits->open_files),
					      docker_limit("nproc", limits->pids))
				  : json_pack("[o]", docker_limit("nofile", limits->open_files));

	/* clang-format off */
	json_t *host = json_pack("{sO* s[s] s[s] sb sb sb ss ss ss sI sI sI sI sI so s{ss} sb sO sO so ss*}",
		"GroupAdd", parts->groups,
		"CapDrop", "ALL",
		"SecurityOpt", "no-new-privileges",
		"Privileged", false,
		"ReadonlyRootfs", true,
		/* A daemon may be set to add an init, which would take PID 1 from the runner. */
		"Init", false,
		"NetworkMode", "none",
		"IpcMode", "private",
		"CgroupnsMode", "private",
		"Memory", (json_int_t)limits->memory,
		"MemorySwap", (json_int_t)limits->memory,
		/* Not NanoCpus, which is an error on a host with fewer CPUs than the limit. */
		"CpuPeriod", (json_int_t)CPU_PERIOD_US,
		"CpuQuota", cpu_quota_us(limits),
		"PidsLimit", (json_int_t)settings_host_pids(launch),
		"Ulimits", ulimits,
		"LogConfig", "Type", "none",
		"AutoRemove", true,
		"Tmpfs", parts->tmpfs,
		"Mounts", parts->mounts,
		"ReadonlyPaths", runtime_is_gvisor(launch->runtime) ? json_null() : host_read_only_paths(),
		"Runtime", unless_empty(launch->runtime));

	return json_pack("{ss so s[s] sO ss s{s[s]} sb sb sb sb sb sb sb s{ss ss} so}",
		/* By ID, since a tag can move after the image was inspected. */
		"Image", json_text_or(image, "Id", NULL),
		"User", json_sprintf("%" PRIu64 ":%" PRIu64, launch->uid, launch->gid),
		"Entrypoint", parts->runner,
		"Cmd", parts->command,
		"WorkingDir", "/",
		"Healthcheck", "Test", "NONE",
		/* gVisor needs the namespace that this would save making. */
		"NetworkDisabled", !runtime_is_gvisor(launch->runtime),
		"Tty", false,
		"AttachStdin", true,
		"AttachStdout", true,
		"AttachStderr", true,
		"OpenStdin", true,
		/* The runner's input ends with our connection, so it exits even if we are killed. */
		"StdinOnce", true,
		"Labels", "cordon.server", launch->server_id, "cordon.sandbox", launch->id,
		"HostConfig", host);
	/* clang-format on */
}

/* Podman's default for RLIMIT_NPROC is above what it has itself. The cgroup has the real limit. */
static json_int_t most_processes(void)
{
	struct rlimit ours = { 0, 0 };
	char text[32];

	getrlimit(RLIMIT_NPROC, &ours);
	file_read_text(AT_FDCWD, "/proc/sys/kernel/pid_max", text, sizeof(text));
	return (json_int_t)MIN(ours.rlim_max, strtoull(text, NULL, 10));
}

/* Ping and low ports, which Docker allows by itself. */
static json_t *loopback_sysctls(const struct launch *launch)
{
	return json_pack("{ss so}", "net.ipv4.ip_unprivileged_port_start", "0",
			 "net.ipv4.ping_group_range",
			 json_sprintf("%" PRIu64 " %" PRIu64, launch->gid, launch->gid));
}

/* A limit that has no controller would fail the start. Attestation decides if it may be missing. */
static json_t *podman_resources(const struct limits *limits)
{
	static const char *const controllers[] = { "memory", "cpu", "pids" };
	/* clang-format off */
	json_t *resources = json_pack("{s{sI sI} s{sI sI} s{sI}}",
		"memory", "limit", (json_int_t)limits->memory, "swap", (json_int_t)limits->memory,
		"cpu", "period", (json_int_t)CPU_PERIOD_US, "quota", cpu_quota_us(limits),
		"pids", "limit", (json_int_t)limits->pids);
	/* clang-format on */

	for (size_t i = 0; i < COUNT(controllers); i++)
		if (!host_delegates(controllers[i]))
			json_object_del(resources, controllers[i]);
	return resources;
}

/*
 * The runner sets no_new_privs by itself, before it attests. If crun did, AppArmor would stack
 * crun's label on the container's, and its processes could not signal each other.
 */
static json_t *for_podman(const struct parts *parts, const json_t *image)
{
	const struct launch *launch = parts->launch;
	const struct limits *limits = &launch->limits;
	json_int_t processes = most_processes();

	/* clang-format off */
	return json_pack("{sO* so ss so s[s] sO ss s{s[s]} sb sb s{ss ss} s[s] sb sb sb ss ss"
			 " so s{ss} s{ss} s{ss} s{ss} s{ss} so* so s[{ss sI sI} {ss sI sI}] s{ss}"
			 " sb si ss sb sb sb sb sb s[ss] sO}",
		"groups", parts->groups,
		"name", json_sprintf("cordon-%s", launch->id),
		"image", json_text_or(image, "Id", NULL),
		"user", json_sprintf("%" PRIu64 ":%" PRIu64, launch->uid, launch->gid),
		"entrypoint", parts->runner,
		"command", parts->command,
		"work_dir", "/",
		"healthconfig", "Test", "NONE",
		"stdin", true,
		"terminal", false,
		"labels", "cordon.server", launch->server_id, "cordon.sandbox", launch->id,
		"cap_drop", "ALL",
		"read_only_filesystem", true,
		"read_write_tmpfs", false,
		"init", false,
		"systemd", "false",
		"sdnotifyMode", "ignore",
		"sysctl", loopback_sysctls(launch),
		/* Each of these has a default that containers.conf can change. */
		"netns", "nsmode", "none",
		"ipcns", "nsmode", "private",
		"pidns", "nsmode", "private",
		"utsns", "nsmode", "private",
		"cgroupns", "nsmode", "private",
		"userns", settings_keep_id(launch) ? json_pack("{ss}", "nsmode", "keep-id") : NULL,
		"resource_limits", podman_resources(limits),
		"r_limits",
			"type", "nofile",
			"soft", (json_int_t)limits->open_files,
			"hard", (json_int_t)limits->open_files,
			"type", "nproc",
			"soft", processes,
			"hard", processes,
		"log_configuration", "driver", "none",
		"remove", true,
		/*
		 * Even a forced removal sends this and waits 10 seconds, while a stuck runner's jobs
		 * run on. With a stop_timeout of 0 instead, Podman 4.3 fails some removals.
		 */
		"stop_signal", SIGKILL,
		"image_volume_mode", "ignore",
		/* Podman would add files and variables of the host's. */
		"use_image_hosts", true,
		"use_image_resolve_conf", true,
		"manage_password", false,
		"httpproxy", false,
		"env_host", false,
		"unsetenv", "TERM", "container",
		"mounts", parts->mounts);
	/* clang-format on */
}

/*
 * Its user's home is usually open to that user's group. The uid may be one of the host's accounts,
 * which could then reach into the sandbox. A group gives no such way in, and no more than the
 * image's own files, as long as none of the host's is mounted.
 */
static json_t *images_group(const struct launch *launch, const json_t *image,
			    const struct image_files *files)
{
	uint64_t gid = image_user_find(text_at(image, "Config", "User"), files->accounts).gid;

	return gid >= FIRST_USERS_GROUP && launch->mount_hosts.count == disk_mount_count()
		       ? json_pack("[o]", json_sprintf("%" PRIu64, gid))
		       : NULL;
}

json_t *settings_for_container(const struct launch *launch, const json_t *image,
			       const struct image_files *files, const char *identity_dir,
			       bool is_podman, struct error *err)
{
	AUTO_JSON json_t *tmpfs = json_object();
	AUTO_JSON json_t *mounts = json_array();
	AUTO_JSON json_t *command = json_pack("[s]", SANDBOX_HANDOFF);
	AUTO_JSON json_t *groups = images_group(launch, image, files);
	struct parts parts = { launch, is_podman, tmpfs, mounts, command, groups };
	struct scratch_mount scratch[SCRATCH_MOUNTS];
	char directory[PATH_MAX];

	if (launcher_choose_runner_mount(directory, parts.runner) < 0) {
		error_sys(err, "choose a mount point for the runner");
		return NULL;
	}
	for (size_t i = 0, count = launch_scratch_mounts(launch, scratch); i < count; i++)
		add_tmpfs(&parts, scratch[i]);
	if (cover_volumes(&parts, unconst(json_at(image, "Config", "Volumes")), err) < 0)
		return NULL;
	add_binds(&parts, identity_dir);
	for (const struct directory *each = files->hidden.items;
	     each < files->hidden.items + files->hidden.count; each++)
		add_bind(&parts, FORMAT("%s/%s", identity_dir, each->name), SEED_PATH(each), false);
	/* gVisor has its own terminals. */
	if (is_podman || !runtime_is_gvisor(launch->runtime))
		add_mount(&parts, terminals(launch, is_podman));
	if (is_podman)
		displace_podmans_mounts(&parts, FORMAT("%s/" BLANK_NAME, identity_dir));

	json_t *settings =
		parts.failed ? NULL : (is_podman ? for_podman : for_docker)(&parts, image);

	if (!settings)
		error_set(err, ERR_UNAVAILABLE,
			  "cannot describe the container; is every path UTF-8?");
	return settings;
}
