/*
 * cordon-image: keeps the local backend's store of images, for `cordon image` and for a launcher
 * that lacks one. It prints its answer as JSON. Its arguments are not a public interface.
 */
#include <stdio.h>
#include <sys/statvfs.h>

#include "common/base/image.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/userns.h"
#include "images/confine.h"
#include "images/draft.h"
#include "images/fetch.h"
#include "images/files.h"
#include "images/progress.h"
#include "images/store.h"
#include "images/unpack.h"

static const char *name, *logins;
static json_t *answer;

/* The audit log and the workspaces may be on the same disk, so a tenth of its room is left. */
static struct allowance find_allowance(void)
{
	struct statvfs disk;
	uint64_t room = statvfs(".", &disk) == 0 && disk.f_blocks
				? disk.f_bavail * disk.f_frsize / 10 * 9
				: UNLIMITED;

	return (struct allowance){ MIN(room, IMAGE_BYTES_MAX), IMAGE_ENTRIES_MAX,
				   room < IMAGE_BYTES_MAX
					   ? "the store's disk has too little room for it"
					   : IMAGE_TOO_LARGE };
}

static int run_unpacker(void *unpacking, struct error *err)
{
	return unpack_run(unpacking, err);
}

static int fill_draft(const char *draft, bool fetches, struct error *err)
{
	struct unpacking unpacking = { name, !fetches, geteuid() == 0, find_allowance() };

	if (fetches && fetch_run(draft, name, logins, &unpacking.allowance, err) < 0)
		return -1;
	unpacking.allowance = find_allowance();
	if (confine_run(&(struct confined){ draft, false, fetches ? -1 : STDIN_FILENO, -1,
					    run_unpacker, NULL, &unpacking },
			err) < 0)
		return -1;
	progress_show("storing it");
	return (answer = store_commit(draft, name, err)) ? 0 : -1;
}

static int add(bool fetches, bool replaces, struct error *err)
{
	char draft[PATH_MAX];
	struct error left_for_later;

	if (store_begin(name, draft, err) < 0)
		return -1;

	int result = replaces || !store_has(name) ? fill_draft(draft, fetches, err) : 0;

	files_remove(draft, &left_for_later);
	store_collect(false, &(uint64_t){ 0 }, &left_for_later);
	/* A launcher keeps only the end of what we say, so it names the image itself. */
	if (result == 0 || !replaces)
		return result;
	return error_prefix(err, "cannot %s %s", fetches ? "pull" : "import", image_familiar(name));
}

static int pull(struct error *err)
{
	return add(true, true, err);
}

static int pull_if_missing(struct error *err)
{
	return add(true, false, err);
}

static int import(struct error *err)
{
	if (strchr(name, '@'))
		return error_set(err, ERR_INVALID,
				 "only a registry can vouch for a digest; import it under a tag");
	return add(false, true, err);
}

static int list(struct error *err)
{
	return (answer = store_list(err)) ? 0 : -1;
}

static int prune(struct error *err)
{
	uint64_t freed = 0;

	if (store_collect(true, &freed, err) < 0)
		return -1;
	answer = json_pack("{sI}", "freed_bytes", (json_int_t)freed);
	return 0;
}

static int prune_all(struct error *err)
{
	AUTO_JSON json_t *records = store_list(err);
	json_t *record;
	size_t i;

	json_array_foreach(records, i, record)
		if (json_is_false(json_object_get(record, "in_use")) &&
		    store_forget(json_text_or(record, "name", ""), err) < 0)
			return -1;
	return records ? prune(err) : -1;
}

static int forget(struct error *err)
{
	return store_forget(name, err) < 0 ? -1 : prune(err);
}

static int run(int argc, char **argv, struct error *err)
{
	static const struct {
		const char *word;
		int (*run)(struct error *err);
	} commands[] = { { "pull", pull },          { "pull-if-missing", pull_if_missing },
			 { "import", import },      { "ls", list },
			 { "rm", forget },          { "prune", prune },
			 { "prune-all", prune_all } };

	for (size_t i = 0; argc == 5 && i < COUNT(commands); i++) {
		if (!streq(argv[2], commands[i].word))
			continue;
		name = argv[3];
		logins = argv[4];
		umask(022);
		progress_init(commands[i].run == pull_if_missing);
		if (process_init() < 0 || sodium_init() < 0)
			return error_sys(err, "start");
		/* There an ordinary user may mount, and may enter a directory of any mode. */
		if (geteuid() != 0 && userns_enter_own() < 0)
			return userns_explain(err);
		return store_open(argv[1], err) < 0 ? -1 : commands[i].run(err);
	}
	return error_set(err, ERR_INVALID, "cordon-image is started by `cordon image`");
}

int main(int argc, char **argv)
{
	struct error err;
	int result = run(argc, argv, &err);

	progress_clear();
	if (result < 0)
		log_line("%s", err.message);
	else if (!streq(argv[2], "pull-if-missing"))
		result = json_dumpfd(answer, STDOUT_FILENO, JSON_COMPACT);
	json_decref(answer);
	return result < 0 ? EXIT_REFUSED : 0;
}
