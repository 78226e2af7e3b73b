/* A tar stream runs through a pipe, with libarchive on one thread and libcurl on the other. */
#include "cli/tree.h"

#include "cli/client.h"
#include "common/base/io.h"

struct host_work {
	const struct packing *from; /* or NULL, to extract */
	const struct extraction *to;
	int fd, status;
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

static void *do_host_work(void *context)
{
	struct host_work *work = context;
	char padding[4 * KIB];

	if (work->from) {
		work->status = archive_pack(work->from, work->fd, &work->err);
	} else {
		work->status = archive_extract(work->fd, work->to, &work->err);
		while (work->status >= 0 && read(work->fd, padding, sizeof(padding)) > 0)
			;
	}
	close(work->fd);
	return NULL;
}

static int transfer(struct host_work work, const char *sandbox, const char *path, struct error *err)
{
	bool goes_in = work.from;
	pthread_t thread;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "make a pipe");
	work.fd = ends[goes_in];
	if (thread_start(&thread, do_host_work, &work, err) < 0)
		return -1;

	const struct request request = { goes_in ? "PUT" : "GET", sandbox,
					 .path = goes_in ? "/archive?keep_types=true" : "/archive",
					 .file = path, .fd = &ends[!goes_in] };
	int sent = client_send(&request, err);

	close(ends[!goes_in]);
	pthread_join(thread, NULL);

	/* When one end fails, the other sees only a broken stream. Report the first failure. */
	if (work.status < 0 && (sent == 0 || work.err.errnum != EPIPE))
		*err = work.err;
	return sent < 0 ? -1 : work.status;
}

int tree_upload(const struct packing *from, const char *sandbox, const char *directory,
		struct error *err)
{
	return transfer((struct host_work){ .from = from }, sandbox, directory, err);
}

int tree_download(const char *sandbox, const char *path, const struct extraction *to,
		  struct error *err)
{
	return transfer((struct host_work){ .to = to }, sandbox, path, err);
}
