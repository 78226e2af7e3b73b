/* image: the local backend's store, which cordon-image keeps. It needs no server. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/misc.h"
#include "cli/server.h"
#include "cli/table.h"
#include "common/base/image.h"
#include "common/base/log.h"
#include "common/base/process.h"

static int open_archive(const char *path)
{
	int fd = streq(path, "-") ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		fatal("%.800s: %m", path);
	/* Its descriptor would also lead the unpacker out of its root. */
	if (S_ISDIR(status.st_mode))
		fatal("%.800s is a directory, and not an archive", path);
	if (isatty(fd))
		fatal("standard input is a terminal, and not an archive");
	return fd;
}

/* It stays in our process group, so that Ctrl-C reaches it, and it says itself why it failed. */
static json_t *ask(const struct options *options, const char *action, const char *given, int input)
{
	char name[IMAGE_NAME_MAX] = "", path[PATH_MAX];
	struct options of_store = { .policy = options->policy, .backend = "local", .image = given };
	struct error err;
	char *logins;
	int status, output = memfd_create("answer", MFD_CLOEXEC);

	if ((given && image_normalize(given, name, &err) < 0) ||
	    process_sibling("cordon-image", path, &err) < 0 ||
	    !(logins = server_ask(&of_store, (const char *[]){ "--image-store", "--", name, NULL },
				  &err)))
		fatal("%s", err.message);

	const char *state_dir = strsep(&logins, "\n");
	const char *argv[] = { path, state_dir, action, name, logins ?: "", NULL };
	pid_t pid = output < 0 ? -1 : fork();

	if (pid == 0) {
		if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 &&
		    process_prepare_child((int[]){ input, output, STDERR_FILENO }, 3) == 0)
			execv(path, unconst(argv));
		fatal("run %s: %m", path);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		fatal("run %s: %m", path);
	if (WIFSIGNALED(status))
		fatal("%s was ended by signal %d", path, WTERMSIG(status));
	if (status != 0)
		_exit(failure_status);
	lseek(output, 0, SEEK_SET);
	return allocated(json_loadfd(output, 0, NULL));
}

/* Of a record, what is an interface. */
static json_t *describe(const json_t *record)
{
	return json_pack(
		"{ss sO sI sI sO sO*}", "name", image_familiar(json_text_or(record, "name", "")),
		"id", json_object_get(record, "id"), "layers",
		(json_int_t)json_array_size(json_object_get(record, "layers")), "size_bytes",
		json_int(record, "size_bytes"), "stored_at", json_object_get(record, "stored_at"),
		"in_use", json_object_get(record, "in_use"));
}

int command_image_pull(struct options *options, struct error *err UNUSED)
{
	return print_answer(describe(ask(options, "pull", options->operands.items[0], -1)), "id",
			    options->json);
}

int command_image_import(struct options *options, struct error *err UNUSED)
{
	const char **operands = options->operands.items;

	return print_answer(
		describe(ask(options, "import", operands[0], open_archive(operands[1]))), "id",
		options->json);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(json_text_or(*(json_t *const *)a, "name", ""),
		      json_text_or(*(json_t *const *)b, "name", ""));
}

int command_image_ls(struct options *options, struct error *err UNUSED)
{
	static const struct column columns[] = { { "name", "NAME" },
						 { "id", "ID" },
						 { "size", "SIZE" },
						 { "stored_at", "STORED" },
						 { "use", "IN USE" } };
	json_t *records = ask(options, "ls", NULL, -1), *images = json_array(), *image;
	size_t count = json_array_size(records), i;
	json_t **sorted = allocated(calloc(count + 1, sizeof(json_t *)));

	for (i = 0; i < count; i++)
		sorted[i] = describe(json_array_get(records, i));
	qsort(sorted, count, sizeof(json_t *), by_name);
	for (i = 0; i < count; i++)
		json_array_append_new(images, sorted[i]);
	free(sorted);
	if (options->json)
		return json_print(json_pack("{so}", "images", images));
	json_array_foreach(images, i, image) {
		json_set_text(image, "id",
			      FORMAT("%.12s",
				     after_prefix(json_text_or(image, "id", ""), "sha256:") ?: ""));
		json_set_text(image, "size", size_of(json_int(image, "size_bytes")));
		json_set_text(image, "stored_at",
			      FORMAT("%.19sZ", json_text_or(image, "stored_at", "")));
		json_set_text(image, "use", json_flag(image, "in_use") ? "yes" : "no");
	}
	table_print(images, columns, COUNT(columns));
	return 0;
}

static int print_freed(const json_t *answer, bool as_json)
{
	if (as_json)
		return json_print(answer);
	printf("freed %s\n", size_of(json_int(answer, "freed_bytes")));
	return 0;
}

int command_image_rm(struct options *options, struct error *err UNUSED)
{
	json_int_t freed = 0;

	for (size_t i = 0; i < options->operands.count; i++)
		freed +=
			json_int(ask(options, "rm", options->operands.items[i], -1), "freed_bytes");
	return print_freed(json_pack("{sI}", "freed_bytes", freed), options->json);
}

int command_image_prune(struct options *options, struct error *err UNUSED)
{
	return print_freed(ask(options, options->all ? "prune-all" : "prune", NULL, -1),
			   options->json);
}
