#include "cli/ci/artifacts.h"

#include "cli/misc.h"
#include "cli/reader.h"
#include "cli/tree.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/units.h"

#define DEFAULT_MAX_BYTES GIB

const char *path_in_checkout(const char *path)
{
	const char *here = working_directory();

	if (*path == '/' && !path_is_within(path, here))
		return NULL;
	path = path_simplify(*path == '/' ? path + strlen(here) : path);
	return path && *path ? path : NULL;
}

void artifacts_resolve(struct options *options)
{
	for (size_t i = 0; i < options->artifacts.count; i++) {
		const char *asked = options->artifacts.items[i], *path = path_in_checkout(asked);

		if (!path || strcasestr(xasprintf("/%s/", path), "/.git/"))
			fatal("--artifact: \"%.200s\" is not a file or a folder below the "
			      "checkout, outside .git",
			      asked);
		options->artifacts.items[i] = path;
	}
}

/* The checkout is as untrusted as the job, and so are its links. */
static int collect(const char *sandbox, const char *inside, const char *path, uint64_t *room,
		   struct error *err)
{
	AUTO_FD int parent = path_open_parent(".", path, true);

	if (parent < 0 && errno == ENOTDIR)
		return error_set(err, ERR_DENIED,
				 "its way in the checkout is through a link or a file");
	if (parent < 0)
		return error_sys(err, "make its folder");

	/* A folder that a job had closed would keep the CI system from cleaning its checkout. */
	const struct extraction to = { FORMAT("/proc/self/fd/%d", parent), basename(path), room,
				       .leaves_out_git = true, .keeps_folders_open = true };

	return tree_download(sandbox, inside, &to, err);
}

bool artifacts_collect(const struct options *options, const char *sandbox)
{
	const uint64_t most = options->max_artifacts ?: DEFAULT_MAX_BYTES;
	uint64_t room = most;
	bool has_all = true;

	for (size_t i = 0; i < options->artifacts.count; i++) {
		const char *path = options->artifacts.items[i];
		const char *inside = xasprintf(SANDBOX_WORKSPACE "/%s", path);
		struct error err;

		if (tree_is_missing(sandbox, inside)) {
			log_line("warning: artifact %s: the job did not make it%s", path,
				 strpbrk(path, "*?") ? "; a name is not a pattern" : "");
			continue;
		}
		if (collect(sandbox, inside, path, &room, &err) >= 0)
			continue;
		if (after_prefix(err.message, "there is no room"))
			error_append(&err, " within --max-artifacts, %s",
				     QUANTITY(UNIT_BYTES, most));
		log_line("artifact %s: %s", path, err.message);
		has_all = false;
	}
	return has_all;
}
