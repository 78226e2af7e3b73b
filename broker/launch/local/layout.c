#include "broker/launch/local/layout.h"

#include <glob.h>
#include <sys/stat.h>

#include "broker/launch/identity.h"
#include "broker/policy/scratch.h"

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

static void add_piece(struct layout *layout, struct piece piece)
{
	ADD(layout, piece.writable ? "--bind" : "--ro-bind",
	    arena_printf(&layout->arena, STAGE "/%zu", layout->piece_count), piece.path);
	layout->failed |= !piece.host && !piece.options;
	layout->pieces[layout->piece_count++] = piece;
}

static void add_system(struct layout *layout)
{
	for (size_t i = 0; i < COUNT(system_paths); i++) {
		const char *path = system_paths[i];
		char target[PATH_MAX];
		ssize_t length = readlink(path, target, sizeof(target));

		if (length > 0)
			ADD(layout, "--symlink", arena_text(&layout->arena, target, (size_t)length),
			    path);
		else if (errno == EINVAL)
			ADD(layout, "--ro-bind", path, path);
	}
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
	ADD(layout, "--perms", "0755", "--dir", "/etc");
	for (size_t i = 0; i < IDENTITY_FILES; i++)
		ADD(layout, "--ro-bind",
		    arena_printf(&layout->arena, STAGE "/%s", identity_files[i]),
		    arena_printf(&layout->arena, "/etc/%s", identity_files[i]));
	for (size_t i = 0; i < COUNT(etc_patterns); i++) {
		glob_t found;

		if (glob(etc_patterns[i], 0, NULL, &found) != 0)
			continue;
		for (size_t j = 0; j < found.gl_pathc; j++) {
			const char *path = arena_printf(&layout->arena, "%s", found.gl_pathv[j]);

			ADD(layout, "--ro-bind-try", path, path);
		}
		globfree(&found);
	}
}

static void add_pieces(struct layout *layout, const struct launch *launch,
		       const struct cgroup *cgroup)
{
	struct scratch_mount scratch[SCRATCH_MOUNTS];
	size_t count = launch_scratch_mounts(launch, scratch);

	for (size_t i = 0; i < count; i++) {
		struct tmpfs_options options = scratch_options(scratch[i].bytes, launch->uid,
							       launch->gid, scratch[i].mode);

		add_piece(layout, (struct piece){ .options = arena_printf(&layout->arena, "%s",
									  options.text),
						  .path = scratch[i].path,
						  .writable = true });
	}
	add_piece(layout, (struct piece){ .host = launch->runner_path, .path = SANDBOX_RUNNER });
	for (size_t i = 0; i < cgroup->count; i++)
		add_piece(layout, (struct piece){ .host = cgroup->dirs[i].host,
						  .path = cgroup->dirs[i].inside });
	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		add_piece(layout,
			  (struct piece){ .host = launch->mount_hosts.items[i],
					  .path = launch->mount_paths.items[i],
					  .writable = launch_mount_is_writable(launch, i) });
}

int layout_build(struct layout *layout, const struct launch *launch, const struct cgroup *cgroup,
		 struct error *err)
{
	*layout = (struct layout){ 0 };
	ADD(layout, "bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1",
	    "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", launch->id,
	    "--clearenv", "--setenv", "LANG", "C.UTF-8", "--proc", "/proc", "--dev", "/dev");
	if (launch->uid == 0)
		cover_proc(layout);
	add_system(layout);
	add_etc(layout);
	add_pieces(layout, launch, cgroup);
	ADD(layout, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--",
	    SANDBOX_RUNNER);
	return layout->failed ? error_no_memory(err) : 0;
}
