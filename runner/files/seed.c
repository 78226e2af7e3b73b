#include "runner/files/seed.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/pack.h"
#include "common/wire/directories.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"
#include "runner/uplink.h"

/* So that a kept directory's next start does not take a part for the whole. */
#define UNFINISHED "/.cordon-unfinished"

static const char *top;

/* With `or_leads_to`, a directory above a mount counts too. */
static bool meets_mount(const char *name, bool or_leads_to)
{
	const struct strings lists[] = { uplink_setup.writable_mounts,
					 uplink_setup.read_only_mounts };
	const char *path = FORMAT("%s/%s", top, after_prefix(name, "./") ?: name);

	for (const struct strings *list = lists; list < lists + COUNT(lists); list++)
		for (size_t i = 0; i < list->count; i++)
			if (path_is_within(path, list->items[i]) ||
			    (or_leads_to && path_is_within(list->items[i], path)))
				return true;
	return false;
}

static int place_outside_mounts(char name[static PATH_MAX], struct error *err UNUSED)
{
	return !meets_mount(name, false);
}

static bool is_new(void)
{
	DIR *listing = opendir(top);
	bool has_files = false;

	if (!listing)
		fatal("read %s: %m", top);
	for (const struct dirent *entry; !has_files && (entry = readdir(listing));)
		has_files = file_is_not_dots(entry) && !meets_mount(entry->d_name, true);
	closedir(listing);
	return !has_files || access(FORMAT("%s" UNFINISHED, top), F_OK) == 0;
}

static _Noreturn void fail(const struct error *err)
{
	fatal("copy the image's files to %s: %.300s; %s", top, err->message,
	      err->code == ERR_TOO_LARGE ? "give the sandbox more room, or mount something there"
					 : "a mount there would hide them");
}

/* An engine gives an archive. A directory is made into one by a child. */
static int open_archive(const char *source, const struct stat *status)
{
	struct error err;
	int ends[2];

	if (!S_ISDIR(status->st_mode))
		return open(source, O_RDONLY);

	pid_t packer = pipe(ends) < 0 ? -1 : fork();

	if (packer == 0) {
		close(ends[0]);
		dup2(ends[1], STDOUT_FILENO);
		struct packer readable = { .tar = { STDOUT_FILENO, UNLIMITED, &err } };

		pack_tree(&readable, source, ".");
		/* What the image keeps from jobs stays kept from them. */
		readable.unread = 0;
		if (pack_finish(&readable) < 0)
			fail(&err);
		_exit(0);
	}
	return packer < 0 || close(ends[1]) < 0 ? -1 : ends[0];
}

static _Noreturn void copy(const char *source, const struct stat *status)
{
	const char *mark = FORMAT("%s" UNFINISHED, top);
	struct error err;
	int ending = 0;

	if (file_create_text(AT_FDCWD, mark, O_TRUNC, 0600, "") < 0 ||
	    dup2(open_archive(source, status), STDIN_FILENO) < 0)
		fatal("copy the image's files to %s: %m", top);
	if (tar_unpack(top, (struct unpacking){ .place = place_outside_mounts }, &err) < 0)
		fail(&err);
	/* The reader may have stopped short of the padding. */
	while (read(STDIN_FILENO, (char[KIB]){ 0 }, KIB) > 0)
		;
	wait(&ending);
	_exit(ending != 0 || unlink(mark) < 0);
}

void seed_directories(void)
{
	const struct directories all = directories_of_setup(&uplink_setup);

	for (const struct directory *each = all.items; each < all.items + all.count; each++) {
		const char *source = SEED_PATH(each);
		struct stat status;
		int ending;

		top = each->path;
		if (!each->takes_images_files || stat(source, &status) < 0 || !is_new())
			continue;

		pid_t copier = fork();

		if (copier == 0)
			copy(source, &status);
		if (copier < 0)
			fatal("copy the image's files to %s: %m", top);
		/* It has said why, unless it was killed. */
		if (waitpid(copier, &ending, 0) < 0 || WIFSIGNALED(ending))
			fatal("the image's files in %s do not fit in the sandbox's memory", top);
		if (ending != 0)
			_exit(EXIT_REFUSED);
	}
}
