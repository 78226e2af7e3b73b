#include "broker/launch/local/layout.h"

#include <glob.h>
#include <sys/mount.h>

#include "common/wire/identity.h"

#define PLAIN (MS_NOSUID | MS_NODEV)
#define READ_ONLY (PLAIN | MS_RDONLY)

static void add(struct layout *layout, struct piece piece)
{
	piece.path = arena_printf(&layout->arena, "%s", piece.path);
	piece.source = arena_printf(&layout->arena, "%s", piece.source);
	layout->arena.has_failed |= layout->piece_count == PIECES_MAX;
	if (!layout->arena.has_failed)
		layout->pieces[layout->piece_count++] = piece;
}

static void add_hosts_programs(struct layout *layout)
{
	static const char *const paths[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64" };

	for (size_t i = 0; i < COUNT(paths); i++) {
		char target[PATH_MAX] = "";

		if (readlink(paths[i], target, sizeof(target) - 1) > 0)
			add(layout, (struct piece){ PIECE_LINK, paths[i], target });
		else if (errno == EINVAL)
			add(layout, (struct piece){ PIECE_HOSTS, paths[i], paths[i], READ_ONLY });
	}
}

/*
 * What those programs need from /etc even if the host has made or changed it; etc.h has the rest.
 * None of it is secret, or says who uses the machine.
 */
static void add_hosts_settings(struct layout *layout)
{
	static const char *const patterns[] = {
		"/etc/alternatives",    "/etc/ld.so.cache",  "/etc/ssl/certs",
		"/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
		"/etc/java*",           "/etc/os-release",   "/etc/protocols",
		"/etc/services",        "/etc/mime.types",   "/etc/fonts",
	};

	for (size_t i = 0; i < COUNT(patterns); i++) {
		glob_t found;

		if (glob(patterns[i], 0, NULL, &found) != 0)
			continue;
		/* A link may lead nowhere, or where the server's user cannot go. */
		for (char **path = found.gl_pathv; *path; path++)
			if (access(*path, F_OK) == 0)
				add(layout, (struct piece){ PIECE_HOSTS, *path, *path, READ_ONLY });
		globfree(&found);
	}
}

/* What an image would have brought. The host's own would tell about the host. */
static void add_own_settings(struct layout *layout, const struct launch *launch)
{
	static const char zone[] = "/usr/share/zoneinfo/Etc/UTC";

	add(layout, (struct piece){ PIECE_TEXT, "/etc/nsswitch.conf",
				    "passwd: files\ngroup: files\nhosts: files dns\n" });
	/* Or localhost would have only its first address. */
	add(layout, (struct piece){ PIECE_TEXT, "/etc/host.conf", "multi on\n" });
	add(layout, (struct piece){ PIECE_TEXT, "/etc/machine-id",
				    FORMAT("%s%s\n", launch->id, launch->id) });
	add(layout, (struct piece){ PIECE_TEXT, "/etc/timezone", "Etc/UTC\n" });
	add(layout, (struct piece){ PIECE_TEXT, "/etc/shells", "/bin/sh\n/bin/bash\n" });
	add(layout, (struct piece){ PIECE_LINK, "/run/lock", SANDBOX_TMP });
	add(layout, (struct piece){ PIECE_LINK, "/var/lock", SANDBOX_TMP });
	if (access(zone, F_OK) == 0)
		add(layout, (struct piece){ PIECE_LINK, "/etc/localtime", zone });
}

/*
 * What runtimes and numerical libraries ask about processors and memory. A whole sysfs would also
 * show the host's devices and interfaces.
 */
static void add_hardware(struct layout *layout)
{
	static const char *const paths[] = { "/sys/devices/system", "/sys/kernel/mm" };
	static const char *const loopback[][2] = { { "address", "00:00:00:00:00:00\n" },
						   { "mtu", "65536\n" },
						   { "operstate", "unknown\n" } };

	for (size_t i = 0; i < COUNT(paths); i++)
		if (access(paths[i], F_OK) == 0)
			add(layout, (struct piece){ PIECE_HOSTS, paths[i], paths[i], READ_ONLY });
	if (access(CPUS_ONLINE, F_OK) == 0)
		add(layout,
		    (struct piece){ PIECE_STAGED, CPUS_ONLINE,
				    FORMAT(STAGE "/%s", identity_name(IDENTITY_CPUS)), READ_ONLY });
	for (size_t i = 0; i < COUNT(loopback); i++)
		add(layout,
		    (struct piece){ PIECE_TEXT, FORMAT("/sys/class/net/lo/%s", loopback[i][0]),
				    loopback[i][1] });
}

/* Neither an image nor its jobs have a say in these, so all that is mounted in them stays put. */
static void add_own_directories(struct layout *layout)
{
	static const char *const paths[] = { "/dev", "/sys" };

	for (size_t i = 0; i < COUNT(paths); i++)
		add(layout, (struct piece){ PIECE_STAGED, paths[i],
					    FORMAT(STAGE_TOP "%s", paths[i]), READ_ONLY });
}

static void add_seeds(struct layout *layout)
{
	for (size_t i = 0; i < layout->hidden.count; i++)
		add(layout, (struct piece){ PIECE_IMAGES, SEED_PATH(&layout->hidden.items[i]),
					    layout->hidden.items[i].path, READ_ONLY });
}

static void add_devices(struct layout *layout, const struct launch *launch, const char *extra)
{
	static const char *const devices[] = { "/dev/null",   "/dev/zero",    "/dev/full",
					       "/dev/random", "/dev/urandom", "/dev/tty" };
	static const char *const links[][2] = {
		{ "/dev/stdin", "/proc/self/fd/0" },  { "/dev/stdout", "/proc/self/fd/1" },
		{ "/dev/stderr", "/proc/self/fd/2" }, { "/dev/fd", "/proc/self/fd" },
		{ "/dev/ptmx", "pts/ptmx" },
	};
	/* Even with no capability root owns /dev/null, and could chmod the host's. */
	uint64_t flags = launch->uid == 0 ? MS_RDONLY : 0;

	for (size_t i = 0; i < COUNT(devices); i++)
		add(layout, (struct piece){ PIECE_HOSTS, devices[i], devices[i], flags });
	for (size_t i = 0; i < COUNT(links); i++)
		add(layout, (struct piece){ PIECE_LINK, links[i][0], links[i][1] });
	add(layout, (struct piece){ PIECE_FILE_SYSTEM, "/dev/pts", TERMINAL_OPTIONS,
				    MS_NOSUID | MS_NOEXEC, "devpts" });
	if (extra)
		add(layout, (struct piece){ geteuid() == 0 ? PIECE_OWN_DEVICE : PIECE_HOSTS, extra,
					    extra });
	add(layout,
	    (struct piece){ PIECE_FILE_SYSTEM, "/dev/mqueue", "", PLAIN | MS_NOEXEC, "mqueue" });
}

static void cover(struct layout *layout, const char *path)
{
	add(layout, (struct piece){ PIECE_STAGED, path, FORMAT(STAGE_ROOT "%s", path), READ_ONLY });
}

static void add_proc(struct layout *layout, const struct launch *launch)
{
	struct stat status;
	glob_t found;

	add(layout, (struct piece){ PIECE_FILE_SYSTEM, "/proc", "", PLAIN | MS_NOEXEC, "proc" });
	/* The runner's files there are the namespace's root's, who could make it the first to be
	 * killed. */
	if (launch->has_writable_root)
		cover(layout, "/proc/1");
	/*
	 * The host's root owns the rest, and needs no capability to write them: through
	 * core_pattern it would run programs on the host.
	 */
	if (launch->uid != 0 ||
	    (layout->arena.has_failed |= glob("/proc/[!0-9]*", 0, NULL, &found) != 0))
		return;
	for (char **path = found.gl_pathv; *path; path++)
		if (lstat(*path, &status) < 0 || !S_ISLNK(status.st_mode))
			cover(layout, *path);
	globfree(&found);
}

static void add_tmpfs(struct layout *layout, const struct launch *launch,
		      struct scratch_mount mount, bool follows_links)
{
	add(layout,
	    (struct piece){ PIECE_FILE_SYSTEM, mount.path,
			    scratch_options(mount.bytes, launch->uid, launch->gid, mount.mode).text,
			    PLAIN, "tmpfs", .follows_links = follows_links });
}

/* A profile's home may be anywhere, and the others are where we put them. */
static void add_directories(struct layout *layout, const struct launch *launch, bool follows_links)
{
	const struct directories all = directories_of_launch(launch);

	for (const struct directory *each = all.items; each < all.items + all.count; each++)
		if ((each->path == launch->home) == follows_links)
			add(layout,
			    (struct piece){ PIECE_STAGED, each->path,
					    FORMAT("%s/%s", STAGE_OF(each->space), each->name),
					    PLAIN, .follows_links = follows_links });
}

static void set_variables(struct layout *layout, const json_t *image, const char *prefix)
{
	const json_t *given = json_object_get(image, "env");
	const char **next = layout->env =
		arena_alloc(&layout->arena, json_array_size(given) + 1, sizeof(*next));

	for (size_t i = 0; next && i < json_array_size(given); i++)
		if (strchr(json_string_value(json_array_get(given, i)) ?: "", '='))
			*next++ = arena_printf(&layout->arena, "%s%s", prefix,
					       json_string_value(json_array_get(given, i)));
}

/* A parent comes before what lies in it, and space on disk before a mount that takes its place. */
static int by_path(const void *a, const void *b)
{
	const struct piece *first = a, *second = b;

	return strcmp(first->path, second->path) ?: (int)first->mount - (int)second->mount;
}

int layout_build(struct layout *layout, const struct launch *launch, const json_t *image,
		 const struct cgroup *cgroup, const struct payload *payload, struct error *err)
{
	struct scratch_mount volumes[VOLUMES_MAX];

	layout->layers = json_object_get(image, "layers");

	/* A writable root has room for them. */
	ssize_t volume_count = launch->has_writable_root
				       ? 0
				       : launch_volumes(launch, json_object_get(image, "volumes"),
							&layout->arena, volumes, err);

	if (volume_count < 0)
		return -1;
	set_variables(layout, image, payload ? "" : AWAITING_VARIABLE);
	if (image) {
		add_own_directories(layout);
		add_seeds(layout);
	} else {
		add_hosts_programs(layout);
		add_hosts_settings(layout);
		add_own_settings(layout, launch);
	}
	add(layout, (struct piece){ PIECE_LINK, "/etc/mtab", "/proc/mounts" });
	if (!payload)
		add_hardware(layout);
	add_proc(layout, launch);
	add_devices(layout, launch, payload ? payload->device : NULL);
	add_directories(layout, launch, false);
	add_tmpfs(layout, launch, (struct scratch_mount){ SANDBOX_SHM, launch->limits.shm, 01777 },
		  false);
	for (size_t i = 0; i < cgroup->count; i++)
		add(layout, (struct piece){ PIECE_HOSTS, cgroup->dirs[i].inside,
					    cgroup->dirs[i].host, READ_ONLY });

	size_t placed = layout->piece_count;

	add_directories(layout, launch, true);
	for (ssize_t i = 0; i < volume_count; i++)
		add_tmpfs(layout, launch, volumes[i], true);
	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		add(layout, (struct piece){ PIECE_MOUNT, launch->mount_paths.items[i],
					    launch->mount_hosts.items[i],
					    launch_mount_is_writable(launch, i) ? PLAIN : READ_ONLY,
					    .mount = i, .follows_links = true });
	qsort(layout->pieces + placed, layout->piece_count - placed, sizeof(struct piece), by_path);
	return layout->arena.has_failed ? error_no_memory(err) : 0;
}

json_t *layout_describe(const struct launch *launch, const json_t *image,
			const struct payload *payload)
{
	static struct layout layout;
	json_t *root = json_object(), *command = json_array();
	struct error err;

	if (layout_build(&layout, launch, image, &(struct cgroup){ 0 }, payload, &err) < 0)
		return json_pack("{ss}", "refused", err.message);
	json_object_set_new(root, "/",
			    json_sprintf("%s %s",
					 launch->has_writable_root ? "writable" : "read-only",
					 *launch->image ? "overlay" : "tmpfs"));
	for (const struct piece *piece = layout.pieces; piece < layout.pieces + layout.piece_count;
	     piece++)
		json_object_set_new(root, piece->path,
				    piece->kind == PIECE_TEXT ? json_string("file") : json_sprintf("%s%s%s%s", piece->flags & MS_RDONLY ? "read-only " : "",
						 piece->kind == PIECE_LINK ? "link" : piece->type ?: "bind", *piece->source ? " " : "", piece->source));
	for (const char *const *word = payload ? payload->argv
					       : (const char *[]){ launch->runner_path, NULL };
	     *word; word++)
		json_array_append_new(command, json_string(*word));
	return json_pack("{ss* sO* s[sssssss] so so}", "image", unless_empty(launch->image),
			 "image_id", json_object_get(image, "id"), "namespaces", "user", "mount",
			 "pid", "network", "ipc", "uts", "cgroup", "root", root, "command",
			 command);
}
