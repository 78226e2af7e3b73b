/* cp. A tar stream runs through a pipe, with libarchive on one thread and libcurl on the other. */
#include <pthread.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "supervisor/cli/archive.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/commands.h"

struct side {
	char sandbox[PATH_MAX]; /* empty on the host */
	const char *path;
};

/* The copy is called `name` in `directory`. */
struct destination {
	char directory[PATH_MAX], name[PATH_MAX];
};

struct host_work {
	const char *source; /* to pack; or NULL to extract */
	const struct destination *destination;
	int fd, status;
	struct error err;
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

/* Reading a directory as a file is a conflict, and only a directory has a "." in it. */
static bool is_directory(const struct side *side)
{
	char inner[PATH_MAX];
	const struct request probe = {
		.method = "GET", .sandbox = side->sandbox, .path = "/files", .file = inner
	};
	struct error answer;
	struct stat status;

	if (!*side->sandbox)
		return stat(side->path, &status) == 0 && S_ISDIR(status.st_mode);
	return path_format(inner, "%s/.", side->path) == 0 && client_send(&probe, &answer) < 0 &&
	       answer.code == ERR_CONFLICT;
}

static int choose_destination(const struct side *source, const struct side *target,
			      struct destination *destination, struct error *err)
{
	bool ends_in_slash = target->path[strlen(target->path) - 1] == '/';

	if (is_directory(target) || (ends_in_slash && *target->sandbox)) {
		split(source->path, destination);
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

static void *do_host_work(void *context)
{
	struct host_work *work = context;
	const struct destination *to = work->destination;
	char padding[4 * KIB];

	if (work->source) {
		work->status = archive_pack(work->source, to->name, work->fd, &work->err);
	} else {
		work->status = archive_extract(work->fd, to->directory, to->name, &work->err);
		while (work->status >= 0 && read(work->fd, padding, sizeof(padding)) > 0)
			;
	}
	close(work->fd);
	return NULL;
}

static int copy_tree(const struct side *source, const struct side *target, struct error *err)
{
	bool goes_in = *target->sandbox;
	struct destination destination;
	struct host_work work = { .source = goes_in ? source->path : NULL,
				  .destination = &destination };
	pthread_t thread;
	int ends[2];

	if (goes_in && access(source->path, R_OK) < 0)
		return error_sys(err, "%s", source->path);
	if (choose_destination(source, target, &destination, err) < 0)
		return -1;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "make a pipe");
	work.fd = ends[goes_in];
	if ((errno = pthread_create(&thread, NULL, do_host_work, &work)))
		return error_sys(err, "start a thread");

	const struct request request = { .method = goes_in ? "PUT" : "GET",
					 .sandbox = goes_in ? target->sandbox : source->sandbox,
					 .path = "/archive",
					 .file = goes_in ? destination.directory : source->path,
					 .upload_fd = goes_in ? &ends[0] : NULL,
					 .download_fd = goes_in ? NULL : &ends[1] };
	int sent = client_send(&request, err);

	close(ends[!goes_in]);
	pthread_join(thread, NULL);

	/* When one end fails, the other sees only a broken stream. Show the failure that came
	 * first. */
	if (work.status < 0 && (sent == 0 || work.err.errnum != EPIPE))
		*err = work.err;
	return sent < 0 ? -1 : work.status;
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
	if (client_init(NULL, err) < 0)
		return -1;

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
