#include "broker/launch/local/layout.h"

#include <glob.h>
#include <sys/stat.h>

#include "common/wire/scratch.h"

#define ADD(layout, ...)                                                                           \
	add(layout, (const char *[]){ __VA_ARGS__ }, COUNT(((const char *[]){ __VA_ARGS__ })))

/* The host's programs. */
static const char *const system_paths[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64" };

/* What those programs need from /etc. None of it is secret, or says who uses the machine. */
static const char *const etc_patterns[] = {
	"/etc/alternatives", "/etc/ld.so.cache",   "/etc/ssl/certs",  "/etc/ssl/openssl.cnf",
	"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/java*",      "/etc/os-release",
	"/etc/protocols",    "/etc/services",      "/etc/mime.types", "/etc/fonts",
};

static void add(struct layout *layout, const char *const *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		layout->failed |= !words[i] || layout->argc + 1 == COUNT(layout->argv);
		if (!layout->failed)
			layout->argv[layout->argc++] = words[i];
	}
}

static void add_piece(struct layout *layout, enum piece_kind kind, const char *source,
		      const char *path)
{
	struct arena *arena = &layout->arena;
	const struct piece piece = {
		.kind = kind,
		.source = arena_printf(arena, "%s", source),
		.point = kind == PIECE_MOUNT
				 ? arena_printf(arena, STAGE "/%zu", layout->piece_count)
				 : arena_printf(arena, STAGE_ROOT "%s", path),
		.path = arena_printf(arena, "%s", path),
	};

	layout->failed |=
		!piece.source || !piece.point || !piece.path || layout->piece_count == PIECES_MAX;
	if (!layout->failed)
		layout->pieces[layout->piece_count++] = piece;
}

bool layout_is_system_path(const struct layout *layout, const char *path)
{
	const struct strings system = { unconst(system_paths), COUNT(system_paths) };

	for (size_t i = 0; i < layout->piece_count; i++)
		if (layout->pieces[i].kind != PIECE_MOUNT &&
		    strings_contain(system, layout->pieces[i].path) &&
		    path_is_within(path, layout->pieces[i].path))
			return true;
	return false;
}

static void add_system(struct layout *layout)
{
	for (size_t i = 0; i < COUNT(system_paths); i++) {
		const char *path = system_paths[i];
		char target[PATH_MAX] = "";

		if (readlink(path, target, sizeof(target) - 1) > 0)
			add_piece(layout, PIECE_LINK, target, path);
		else if (errno == EINVAL)
			add_piece(layout, PIECE_READ_ONLY, path, path);
	}
}

static void add_devices(struct layout *layout)
{
	static const char *const devices[] = { "/dev/null",   "/dev/zero",    "/dev/full",
					       "/dev/random", "/dev/urandom", "/dev/tty" };
	static const char *const links[][2] = {
		{ "/dev/stdin", "/proc/self/fd/0" },  { "/dev/stdout", "/proc/self/fd/1" },
		{ "/dev/stderr", "/proc/self/fd/2" }, { "/dev/fd", "/proc/self/fd" },
		{ "/dev/ptmx", "pts/ptmx" },
	};

	for (size_t i = 0; i < COUNT(devices); i++)
		add_piece(layout, PIECE_DEVICE, devices[i], devices[i]);
	for (size_t i = 0; i < COUNT(links); i++)
		add_piece(layout, PIECE_LINK, links[i][1], links[i][0]);
	add_piece(layout, PIECE_TERMINALS, TERMINAL_OPTIONS, "/dev/pts");
}

/*
 * Root owns the files of /proc, and needs no capability to write them: through core_pattern it
 * would run programs on the host. So for root, all but the processes' own become read-only.
 */
static void cover_proc(struct layout *layout)
{
	struct stat status;
	glob_t found;

	if (glob("/proc/[!0-9]*", 0, NULL, &found) != 0) {
		layout->failed = true;
		return;
	}
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *path = arena_printf(&layout->arena, "%s", found.gl_pathv[i]);

		if (!path || lstat(path, &status) < 0 || !S_ISLNK(status.st_mode))
			ADD(layout, "--ro-bind", path, path);
	}
	globfree(&found);
}

static void add_etc(struct layout *layout)
{
	add_piece(layout, PIECE_DIRECTORY, "", "/etc");
	for (size_t i = 0; i < COUNT(etc_patterns); i++) {
		glob_t found;

		if (glob(etc_patterns[i], 0, NULL, &found) != 0)
			continue;
		/* A link may lead nowhere, or where the server's user cannot go. */
		for (char **path = found.gl_pathv; *path; path++)
			if (access(*path, F_OK) == 0)
				add_piece(layout, PIECE_READ_ONLY, *path, *path);
		globfree(&found);
	}
}

static void add_scratch(struct layout *layout, const struct launch *launch)
{
	struct scratch_mount scratch[SCRATCH_MOUNTS];
	size_t count = launch_scratch_mounts(launch, scratch);

	for (size_t i = 0; i < count; i++) {
		struct tmpfs_options options = scratch_options(scratch[i].bytes, launch->uid,
							       launch->gid, scratch[i].mode);

		add_piece(layout, PIECE_TMPFS, options.text, scratch[i].path);
	}
}

static void add_mounts(struct layout *layout, const struct launch *launch)
{
	for (size_t i = 0; i < launch->mount_hosts.count; i++) {
		const char *path = launch->mount_paths.items[i];

		add_piece(layout, PIECE_MOUNT, launch->mount_hosts.items[i], path);
		if (layout->failed)
			return;
		layout->pieces[layout->piece_count - 1].mount = i;
		ADD(layout, launch_mount_is_writable(launch, i) ? "--bind" : "--ro-bind",
		    layout->pieces[layout->piece_count - 1].point, path);
	}
}

int layout_build(struct layout *layout, const struct launch *launch, const struct cgroup *cgroup,
		 const struct payload *payload, struct error *err)
{
	*layout = (struct layout){ 0 };
	/* Each piece of the root has its own flags, and this bind alone leaves them as they are. */
	ADD(layout, "bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1",
	    "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", launch->id,
	    "--clearenv", "--setenv", "LANG", "C.UTF-8", "--dev-bind", (STAGE_ROOT), "/", "--proc",
	    "/proc");
	add_piece(layout, PIECE_DIRECTORY, "", "/proc");
	if (launch->uid == 0)
		cover_proc(layout);
	add_system(layout);
	add_etc(layout);
	add_devices(layout);
	add_scratch(layout, launch);
	if (!payload)
		add_piece(layout, PIECE_READ_ONLY, launch->runner_path, SANDBOX_RUNNER);
	else if (payload->device)
		add_piece(layout, geteuid() == 0 ? PIECE_OWN_DEVICE : PIECE_DEVICE, payload->device,
			  payload->device);
	/* Within a VM, so that jobs and containers have one localhost and one proxy. */
	if (launch->vm.has_docker)
		ADD(layout, "--share-net");
	for (size_t i = 0; i < cgroup->count; i++)
		add_piece(layout, PIECE_READ_ONLY, cgroup->dirs[i].host, cgroup->dirs[i].inside);
	/* A reset must be able to list the message queues. */
	if (launch->may_be_spare) {
		add_piece(layout, PIECE_DIRECTORY, "", "/dev/mqueue");
		ADD(layout, "--mqueue", "/dev/mqueue");
	}
	add_mounts(layout, launch);
	for (size_t i = 0; payload && i < COUNT(payload->filters); i++)
		ADD(layout, "--add-seccomp-fd",
		    arena_printf(&layout->arena, "%d", payload->filters[i]));
	ADD(layout, "--chdir", "/", "--", payload ? *payload->argv : SANDBOX_RUNNER);
	for (size_t i = 1; payload && payload->argv[i]; i++)
		ADD(layout, payload->argv[i]);
	return layout->failed ? error_no_memory(err) : 0;
}
