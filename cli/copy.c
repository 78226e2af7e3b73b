/* cp. */
#include <libgen.h>
#include <sys/stat.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/reader.h"
#include "cli/tree.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/wire/message.h"

struct side {
	const char *sandbox; /* NULL on the host */
	const char *path;
};

static struct side parse_side(const char *operand)
{
	const char *colon = strchr(operand, ':');
	const char *name = colon ? xasprintf("%.*s", (int)(colon - operand), operand) : NULL;

	if (!name || !text_is_name(name))
		return (struct side){ NULL, operand };
	return (struct side){ name, colon[1] ? colon + 1 : "." };
}

/* "." for a path that ends in no name. */
static const char *last_name(const char *path)
{
	const char *name = basename(xasprintf("%s", path));

	return streq(name, "/") || streq(name, "..") ? "." : name;
}

static bool is_directory(struct side side)
{
	struct stat status;

	if (side.sandbox)
		return tree_is_directory(side.sandbox, side.path);
	return stat(side.path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* Each stands for a descriptor of ours, whatever that is open on. */
static bool names_descriptor(const char *path)
{
	return streq(path, "/dev/stdout") || streq(path, "/dev/stderr") ||
	       after_prefix(path, "/dev/fd/") || after_prefix(path, "/proc/self/fd/");
}

/* As cp reads a pipe or a device that it is given by name, and does not make another. */
static bool is_read_as_stream(struct side source)
{
	struct stat status;

	return !source.sandbox && stat(source.path, &status) == 0 && !S_ISREG(status.st_mode) &&
	       !S_ISDIR(status.st_mode);
}

/* Through no other link, since a job may have left that in a mount. */
static int open_if_stream(const char *path)
{
	bool is_ours = names_descriptor(path);
	struct stat status;

	if ((is_ours ? stat : lstat)(path, &status) < 0 ||
	    !(S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode) ||
	      (is_ours && S_ISREG(status.st_mode))))
		return -1;

	int fd = open(path, O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC | (is_ours ? 0 : O_NOFOLLOW));

	if (fd < 0)
		fatal("%s: %m", path);
	return fd;
}

static bool ends_in_slash(const char *path)
{
	return path[strlen(path) - 1] == '/';
}

/* A sandbox makes a directory that is missing. */
static bool receives_by_name(struct side target)
{
	return (target.sandbox && ends_in_slash(target.path)) || is_directory(target);
}

static const char *in_full(const char *path)
{
	return path_simplify(strchr("/~", *path) ? path : xasprintf(SANDBOX_WORKSPACE "/%s", path));
}

/* The walk would meet its own copy. */
static bool is_into_itself(struct side source, const char *sandbox, const char *copy)
{
	const char *from = in_full(source.path), *to = in_full(copy);

	return streq(source.sandbox, sandbox) && from && to && path_is_within(to, from);
}

/* The copy is called `name` in `directory`. */
static int copy_tree(struct side source, struct side target, struct error *err)
{
	const char *directory = target.path, *name = last_name(source.path);

	if (!source.sandbox && access(source.path, R_OK) < 0)
		return error_sys(err, "%s", source.path);
	if (source.sandbox && streq(name, "~"))
		name = "home";
	if (!receives_by_name(target)) {
		directory = dirname(xasprintf("%s", target.path));
		name = last_name(target.path);
		if (!target.sandbox &&
		    (streq(name, ".") || (ends_in_slash(target.path) && !is_directory(source))))
			fatal("%s: there is no such directory", target.path);
	}
	if (!source.sandbox)
		return tree_upload(&(struct packing){ source.path, name }, target.sandbox,
				   directory, err);
	if (!target.sandbox)
		return tree_download(source.sandbox, source.path,
				     &(struct extraction){ directory, name, .keeps_types = true },
				     err);
	if (is_into_itself(source, target.sandbox, xasprintf("%s/%s", directory, name)))
		fatal("cp: %s cannot be copied onto or into itself", source.path);
	return tree_pass(source.sandbox, source.path, target.sandbox, directory, name, err);
}

static int copy_stream(const char *method, struct side inside, int fd, struct error *err)
{
	const struct request request = { method, inside.sandbox, .path = "/files",
					 .file = inside.path, .fd = &fd };

	if (client_send(&request, err) == 0)
		return 0;
	return after_prefix(err->message, "path:") ? -1 : error_prefix(err, "%.500s", inside.path);
}

static int copy_from_pipe(const char *path, struct side target, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return error_sys(err, "%s", path);
	if (receives_by_name(target))
		target.path = xasprintf("%s/%s", target.path, last_name(path));
	return copy_stream("PUT", target, fd, err);
}

int command_cp(struct options *options, struct error *err)
{
	const struct side source = parse_side(options->operands.items[0]);
	const struct side target = parse_side(options->operands.items[1]);

	if ((!source.sandbox && !target.sandbox) || !*source.path || !*target.path)
		fatal("cp: one side must be SANDBOX:PATH, and the other that or a path on this "
		      "machine (start it with ./ if it has a colon)");
	if (!source.sandbox && streq(source.path, "-"))
		return copy_stream("PUT", target, STDIN_FILENO, err);
	if (!target.sandbox && streq(target.path, "-"))
		return copy_stream("GET", source, STDOUT_FILENO, err);
	if (is_read_as_stream(source))
		return copy_from_pipe(source.path, target, err);

	AUTO_FD int stream = target.sandbox ? -1 : open_if_stream(target.path);

	return stream < 0 ? copy_tree(source, target, err)
			  : copy_stream("GET", source, stream, err);
}
