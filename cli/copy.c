/* cp. */
#include <sys/stat.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/tree.h"
#include "common/base/io.h"
#include "common/base/text.h"

struct side {
	char sandbox[PATH_MAX]; /* empty on the host */
	const char *path;
};

/* The copy is called `name` in `directory`. */
struct destination {
	char directory[PATH_MAX], name[PATH_MAX];
};

static void parse_side(const char *operand, struct side *side)
{
	size_t length = strcspn(operand, ":");

	path_format(side->sandbox, "%.*s", (int)length, operand);
	if (operand[length] && text_is_name(side->sandbox)) {
		side->path = operand[length + 1] ? operand + length + 1 : ".";
	} else {
		*side->sandbox = '\0';
		side->path = operand;
	}
}

static void split(const char *path, struct destination *parts)
{
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	path_format(parts->name, "%.*s", (int)(end - start), path + start);
	path_format(parts->directory, "%.*s", start ? (int)start : 1, start ? path : ".");
	if (!*parts->name || streq(parts->name, ".."))
		path_format(parts->name, ".");
}

static bool is_directory(const struct side *side)
{
	struct stat status;

	if (*side->sandbox)
		return tree_is_directory(side->sandbox, side->path);
	return stat(side->path, &status) == 0 && S_ISDIR(status.st_mode);
}

static int choose_destination(const struct side *source, const struct side *target,
			      struct destination *destination, struct error *err)
{
	bool ends_in_slash = target->path[strlen(target->path) - 1] == '/';

	if (is_directory(target) || (ends_in_slash && *target->sandbox)) {
		split(source->path, destination);
		if (*source->sandbox && streq(destination->name, "~"))
			path_format(destination->name, "home");
		return path_format(destination->directory, "%s", target->path) < 0
			       ? error_sys(err, "cp")
			       : 0;
	}
	if (ends_in_slash && !is_directory(source))
		return error_set(err, ERR_INVALID, "%s: there is no such directory", target->path);
	split(target->path, destination);
	if (streq(destination->name, ".") && !*target->sandbox)
		return error_set(err, ERR_INVALID, "%s: there is no such directory", target->path);
	return 0;
}

static int copy_tree(const struct side *source, const struct side *target, struct error *err)
{
	struct destination to;

	if (*target->sandbox && access(source->path, R_OK) < 0)
		return error_sys(err, "%s", source->path);
	if (choose_destination(source, target, &to, err) < 0)
		return -1;
	if (*target->sandbox)
		return tree_upload(&(struct packing){ source->path, to.name }, target->sandbox,
				   to.directory, err);
	return tree_download(source->sandbox, source->path,
			     &(struct extraction){ to.directory, to.name, .keeps_types = true },
			     err);
}

int command_cp(struct options *options, struct error *err)
{
	struct side source, target;

	parse_side(options->operands.items[0], &source);
	parse_side(options->operands.items[1], &target);
	if (!*source.sandbox == !*target.sandbox || !*source.path || !*target.path)
		return error_set(
			err, ERR_INVALID,
			"cp: one side must be SANDBOX:PATH, and the other a path on this machine "
			"(start it with ./ if it has a colon)");

	bool goes_in = *target.sandbox;
	const struct side *inside = goes_in ? &target : &source,
			  *outside = goes_in ? &source : &target;

	if (!streq(outside->path, "-"))
		return copy_tree(&source, &target, err);

	const struct request request = { .method = goes_in ? "PUT" : "GET",
					 .sandbox = inside->sandbox,
					 .path = "/files",
					 .file = inside->path,
					 .upload_fd = goes_in ? &(int){ STDIN_FILENO } : NULL,
					 .download_fd = goes_in ? NULL : &(int){ STDOUT_FILENO } };

	return client_send(&request, err);
}
