/* A tar stream runs through a pipeline, each of whose stages has a thread. */
#include "cli/tree.h"

#include "cli/client.h"
#include "common/base/io.h"

struct stage {
	int (*run)(const struct stage *stage, struct error *err);
	const void *how;
	const char *sandbox, *path;
	int in, out, status;
	pthread_t thread;
	struct error err;
};

/* Reading a directory as a file is a conflict, and only a directory has a "." in it. */
bool tree_is_directory(const char *sandbox, const char *path)
{
	const struct request probe = { "GET", sandbox, .path = "/files",
				       .file = FORMAT("%s/.", path) };
	struct error answer;

	return client_send(&probe, &answer) < 0 && answer.code == ERR_CONFLICT;
}

bool tree_is_missing(const char *sandbox, const char *path)
{
	const struct request probe = { "GET", sandbox, .path = "/files", .file = path,
				       .download_max = 1 };
	struct error answer;

	return client_send(&probe, &answer) < 0 && answer.code == ERR_NOT_FOUND &&
	       after_prefix(answer.message, "path:");
}

/* The archive's last blocks may still be coming, and their sender must not be cut off. */
static void drain(int fd)
{
	char padding[4 * KIB];

	while (read(fd, padding, sizeof(padding)) > 0)
		;
}

static int send_archive(const struct stage *stage, struct error *err)
{
	const struct request request = { "PUT", stage->sandbox, .path = "/archive?keep_types=true",
					 .file = stage->path, .fd = &stage->in };

	return client_send(&request, err);
}

static int fetch_archive(const struct stage *stage, struct error *err)
{
	return tree_fetch(stage->sandbox, stage->path, stage->out, 0, err);
}

static int pack(const struct stage *stage, struct error *err)
{
	return archive_pack(stage->how, stage->out, err);
}

static int extract(const struct stage *stage, struct error *err)
{
	return archive_extract(stage->in, stage->how, err);
}

static int rename_top(const struct stage *stage, struct error *err)
{
	return archive_rename(stage->in, stage->how, stage->out, err);
}

static void *run_stage(void *context)
{
	struct stage *stage = context;

	stage->status = stage->run(stage, &stage->err);
	if (stage->status >= 0 && stage->in >= 0)
		drain(stage->in);
	fd_close(&stage->in);
	fd_close(&stage->out);
	return NULL;
}

/* When one stage fails, those before it see EPIPE, and those after it an archive that ends early.
 */
static int conclude(const struct stage *stages, size_t count, struct error *err)
{
	const struct stage *failed = NULL;
	int status = 0;

	for (const struct stage *stage = stages; stage < stages + count; stage++) {
		status |= stage->status;
		if (stage->status < 0 && (!failed || failed->err.errnum == EPIPE))
			failed = stage;
	}
	if (failed)
		*err = failed->err;
	return status;
}

static int run_pipeline(struct stage *stages, size_t count, struct error *err)
{
	int ends[2] = { -1, -1 };
	size_t started = 0;

	for (; started < count; started++) {
		struct stage *stage = &stages[started];

		stage->in = fd_take(&ends[0]);
		if (started + 1 < count && pipe2(ends, O_CLOEXEC) < 0)
			stage->status = error_sys(err, "make a pipe");
		stage->out = fd_take(&ends[1]);
		if (stage->status < 0 || thread_start(&stage->thread, run_stage, stage, err) < 0) {
			fd_close(&stage->in);
			fd_close(&stage->out);
			fd_close(&ends[0]);
			break;
		}
	}
	for (size_t i = 0; i < started; i++)
		pthread_join(stages[i].thread, NULL);
	return started < count ? -1 : conclude(stages, count, err);
}

int tree_fetch(const char *sandbox, const char *path, int fd, uint64_t max_bytes, struct error *err)
{
	static const char *const headers[] = { "TE: trailers", "Connection: TE", NULL };
	const struct request request = { "GET",
					 sandbox,
					 .path = "/archive",
					 .file = path,
					 .fd = &fd,
					 .download_max = max_bytes,
					 .headers = headers };

	return client_send(&request, err);
}

int tree_upload(const struct packing *from, const char *sandbox, const char *directory,
		struct error *err)
{
	struct stage stages[] = { { pack, from }, { send_archive, NULL, sandbox, directory } };

	return run_pipeline(stages, COUNT(stages), err);
}

int tree_download(const char *sandbox, const char *path, const struct extraction *to,
		  struct error *err)
{
	struct stage stages[] = { { fetch_archive, NULL, sandbox, path }, { extract, to } };

	return run_pipeline(stages, COUNT(stages), err);
}

int tree_pass(const char *from, const char *path, const char *to, const char *directory,
	      const char *name, struct error *err)
{
	struct stage stages[] = { { fetch_archive, NULL, from, path },
				  { rename_top, name },
				  { send_archive, NULL, to, directory } };

	return run_pipeline(stages, COUNT(stages), err);
}
