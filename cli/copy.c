/* cp. */
#include <libgen.h>
#include <sys/stat.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/tree.h"
#include "common/base/text.h"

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

/* The copy is called `name` in `directory`. */
static int copy_tree(struct side source, struct side target, struct error *err)
{
	bool ends_in_slash = target.path[strlen(target.path) - 1] == '/';
	const char *directory = target.path, *name = last_name(source.path);

	if (target.sandbox && access(source.path, R_OK) < 0)
		return error_sys(err, "%s", source.path);
	if (source.sandbox && streq(name, "~"))
		name = "home";
	if (!is_directory(target) && !(ends_in_slash && target.sandbox)) {
		directory = dirname(xasprintf("%s", target.path));
		name = last_name(target.path);
		if (!target.sandbox &&
		    (streq(name, ".") || (ends_in_slash && !is_directory(source))))
			fatal("%s: there is no such directory", target.path);
	}
	if (target.sandbox)
		return tree_upload(&(struct packing){ source.path, name }, target.sandbox,
				   directory, err);
	return tree_download(source.sandbox, source.path,
			     &(struct extraction){ directory, name, .keeps_types = true }, err);
}

static int copy_stream(const char *method, struct side inside, int fd, struct error *err)
{
	const struct request request = { method, inside.sandbox, .path = "/files",
					 .file = inside.path, .fd = &fd };

	return client_send(&request, err);
}

int command_cp(struct options *options, struct error *err)
{
	const struct side source = parse_side(options->operands.items[0]);
	const struct side target = parse_side(options->operands.items[1]);

	if (!source.sandbox == !target.sandbox || !*source.path || !*target.path)
		fatal("cp: one side must be SANDBOX:PATH, and the other a path on this machine "
		      "(start it with ./ if it has a colon)");
	if (target.sandbox && streq(source.path, "-"))
		return copy_stream("PUT", target, STDIN_FILENO, err);
	if (source.sandbox && streq(target.path, "-"))
		return copy_stream("GET", source, STDOUT_FILENO, err);
	return copy_tree(source, target, err);
}
