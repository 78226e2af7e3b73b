#include "cli/ci/checkout.h"

#include <fnmatch.h>
#include <ftw.h>
#include <sys/stat.h>

#include "cli/git.h"
#include "cli/misc.h"
#include "cli/tree.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/wire/message.h"

/* In the copy of a linked worktree, where the repository that it shares comes to lie. */
#define COMMON "/.git/common"

struct checkout {
	struct repository repository;
	json_t *identity;
};

/* What passes at the top of a repository. Not FETCH_HEAD or `logs`, where git notes URLs. */
static const char *const history[] = { "HEAD",     "ORIG_HEAD", "index",   "sharedindex.*", "info",
				       "lfs",      "modules",   "objects", "packed-refs",   "refs",
				       "reftable", "shallow",   NULL };

static const char *const main_worktrees_own[] = { "ORIG_HEAD", "config.worktree", "index",
						  "modules",   "sharedindex.*",   NULL };

static const char *const harmless_keys[] = { "branch.*.merge",
					     "branch.*.remote",
					     "core.autocrlf",
					     "core.bare",
					     "core.eol",
					     "core.filemode",
					     "core.ignorecase",
					     "core.repositoryformatversion",
					     "core.sparsecheckout*",
					     "core.symlinks",
					     "core.worktree",
					     "extensions.*",
					     "index.sparse",
					     "remote.*.fetch",
					     "remote.*.partialclonefilter",
					     "remote.*.promisor",
					     "remote.*.url",
					     "submodule.*active",
					     "submodule.*.url",
					     "user.email",
					     "user.name",
					     NULL };

static bool matches_any(const char *text, const char *const *patterns)
{
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, text, 0) == 0)
			return true;
	return false;
}

static void print_quoted(FILE *out, const char *lead, const char *text, size_t length)
{
	fprintf(out, "%s\"", lead);
	for (const char *at = text; at < text + length; at++)
		if (*at == '\n')
			fputs("\\n", out);
		else
			fprintf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
	fputc('"', out);
}

/* In place. A token can be a URL's user, its password or in its query. */
static void scrub_url(char *value)
{
	char *host = strstr(value, "://");

	if (!host)
		return;
	host += strlen("://");

	host[strcspn(host, "?#")] = '\0';

	const char *login_end = memrchr(host, '@', strcspn(host, "/"));
	const char *colon = memchr(host, ':', strcspn(host, "/"));

	/* A password with a slash or a query's mark in it looks like a port that is no number. */
	if (!login_end && colon && *host != '[' &&
	    !strchr("/", colon[1 + strspn(colon + 1, CHARS_DIGIT)]))
		*host = '\0';
	else if (login_end)
		memmove(host, login_end + 1, strlen(login_end));
}

/* A key is SECTION.NAME or SECTION.SUBSECTION.NAME. */
static void print_setting(FILE *out, const char *key, char *value)
{
	const char *first = strchr(key, '.'), *last = strrchr(key, '.');

	fprintf(out, "[%.*s", (int)(first - key), key);
	if (last != first)
		print_quoted(out, " ", first + 1, (size_t)(last - first - 1));
	fprintf(out, "]\n\t%s", last + 1);
	if (value) {
		scrub_url(value);
		print_quoted(out, " = ", value, strlen(value));
	}
	fputc('\n', out);
}

/* What ties a repository to the place where it lay. A submodule's in `modules` stays there. */
static bool is_out_of_place(const char *key, const char *name)
{
	return streq(key, "core.worktree") ? !strstr(name, "/.git/modules/")
					   : streq(key, "core.bare") && strstr(name, COMMON "/");
}

/* Their commands can hold a key, and so stay outside. Git LFS is seldom set up in this file. */
static bool uses_filters(const char *config, const char *listing)
{
	for (const char *each = listing; *each; each += strlen(each) + 1)
		if (after_prefix(each, "filter."))
			return true;
	return access(FORMAT("%.*slfs/objects", (int)(basename(config) - config), config), F_OK) ==
	       0;
}

/* Not sent unless git can read it, since it would go in as it is. */
static void pack_config(struct packer *packer, const char *path, const char *name)
{
	const struct checkout *checkout = packer->context;
	AUTO_FREE char *listing = git_list_settings(path);
	AUTO_FREE char *content = NULL;
	const char *key;
	const json_t *value;
	size_t size;

	if (!listing) {
		log_line("left out %s: git is missing here, or cannot read it",
			 name + strlen("./"));
		return;
	}

	FILE *out = allocated(open_memstream(&content, &size));

	if (streq(basename(name), "config")) {
		/* Git would take every copied file for changed, and lack the filter to see that it
		 * is not. */
		if (uses_filters(path, listing))
			fputs("[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n", out);
		json_object_foreach(checkout->identity, key, value)
			print_setting(out, key, FORMAT("%s", json_string_value(value)));
	}
	for (char *next = listing; *next;) {
		char *setting = next;

		next += strlen(next) + 1;
		key = strsep(&setting, "\n");
		/* A remote's name can be its URL. */
		if (matches_any(key, harmless_keys) && !strstr(key, "://") &&
		    !is_out_of_place(key, name))
			print_setting(out, key, setting);
	}
	pack_text(packer, name, allocated(fclose(out) == 0 ? content : NULL));
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int type UNUSED,
			struct FTW *walk UNUSED)
{
	return remove(path);
}

static bool borrows(const char *objects)
{
	struct stat status;

	return access(FORMAT("%s/info/alternates", objects), F_OK) == 0 ||
	       (lstat(objects, &status) == 0 && S_ISLNK(status.st_mode));
}

/* Only what this repository's history needs, since the lender may hold other projects' too. */
static void pack_borrowed_objects(struct packer *packer, const char *path, const char *name)
{
	char *directory = FORMAT("%s/cordon-XXXXXX", env_text("TMPDIR") ?: "/tmp");
	struct error err;

	if (!mkdtemp(directory)) {
		error_sys(&err, "make %s", directory);
		pack_note_unread(packer, &err);
		return;
	}

	const char *objects = FORMAT("%s/objects", directory);

	if (git_gather_objects(path, objects, &err) < 0)
		pack_note_unread(packer, &err);
	else
		pack_tree(packer, objects, name);
	nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static bool ends_with(const char *text, const char *end)
{
	return streq(text + strlen(text) - MIN(strlen(text), strlen(end)), end);
}

/* An entry's folder: on the host, and in the archive. */
struct folder {
	const char *path, *name;
};

static const char *parent_of(char *path)
{
	*strrchr(path, '/') = '\0';
	return path;
}

/* A .git; or a submodule's, which lies in one and has a name of any number of parts. */
static bool is_repository(struct folder folder)
{
	struct stat status;

	if (ends_with(folder.name, "/.git") || ends_with(folder.name, COMMON))
		return true;
	return strstr(folder.name, "/.git/modules/") &&
	       access(FORMAT("%s/objects", folder.path), F_OK) == 0 &&
	       stat(FORMAT("%s/HEAD", folder.path), &status) == 0 && S_ISREG(status.st_mode);
}

static bool is_part_of_repository(struct folder folder, const char *part)
{
	return ends_with(folder.name, part) && ends_with(folder.path, part) &&
	       is_repository((struct folder){
		       FORMAT("%.*s", (int)(strlen(folder.path) - strlen(part)), folder.path),
		       FORMAT("%.*s", (int)(strlen(folder.name) - strlen(part)), folder.name) });
}

/* Git LFS logs the GIT_ variables, which hold `git -c` values. Old releases log in `objects`. */
static bool is_lfs_log(struct folder folder, const char *last)
{
	return (!streq(last, "objects") && is_part_of_repository(folder, "/lfs")) ||
	       (streq(last, "logs") && is_part_of_repository(folder, "/lfs/objects"));
}

static bool choose_in_repository(struct packer *packer, struct folder folder, const char *path,
				 const char *name)
{
	const char *last = basename(name);

	if (ends_with(folder.name, COMMON) && matches_any(last, main_worktrees_own))
		return false;
	/* Where the repository lay elsewhere, each submodule's comes in place of its own pointer.
	 */
	if (streq(last, "modules") && ends_with(folder.name, "/.git"))
		return streq(path, FORMAT("%s%s", working_directory(), name + strlen(".")));
	if (streq(last, "objects") && borrows(path))
		pack_borrowed_objects(packer, path, name);
	else if (streq(last, "config") || streq(last, "config.worktree"))
		pack_config(packer, path, name);
	else
		return matches_any(last, history);
	return false;
}

/* A job may have written a pointer, through a mount. It must not fetch another project's history.
 */
static bool belongs(const struct repository *repository, const char *name)
{
	return repository->claim == CLAIMS_CHECKOUT ||
	       path_is_within(repository->common, working_directory()) ||
	       (repository->claim == CLAIMS_NONE && streq(name, "./.git"));
}

/* A .git that only points to its repository becomes that, unless the pointer holds in the copy. */
static bool choose_dot_git(struct packer *packer, const char *top, const char *name)
{
	struct repository repository;

	if (!git_locate(top, &repository))
		return true;

	bool is_linked = !streq(repository.own, repository.common);
	const char *inside = after_prefix(repository.own, FORMAT("%s/", working_directory()));

	if (!is_linked &&
	    (streq(repository.own, FORMAT("%s/.git", top)) ||
	     (repository.is_relative && inside && strstr(FORMAT("/%s", inside), "/.git/modules/"))))
		return true;
	if (!belongs(&repository, name)) {
		log_line(
			"warning: git will not work in %s, since %s is another checkout's; after a "
			"move, run `git worktree repair`",
			top, repository.own);
		return true;
	}
	pack_tree(packer, repository.own, name);
	if (is_linked) {
		pack_text(packer, FORMAT("%s/commondir", name), "./common\n");
		pack_tree(packer, repository.common, FORMAT("%s/common", name));
	}
	return false;
}

static bool choose(struct packer *packer, const char *path, const char *name)
{
	const struct checkout *checkout = packer->context;
	const struct folder folder = { parent_of(FORMAT("%s", path)),
				       parent_of(FORMAT("%s", name)) };
	const char *last = basename(name);

	if (streq(last, ".git-credentials") || is_lfs_log(folder, last))
		return false;
	if (is_repository(folder))
		return choose_in_repository(packer, folder, path, name);
	/* There is no checkout inside a repository, and looking for one could go on for ever. */
	if (streq(last, ".git"))
		return !strstr(folder.name, "/.git/") && choose_dot_git(packer, folder.path, name);
	/* Under another name, the repository's own folder would bring its credentials. */
	return !streq(path, checkout->repository.common);
}

int checkout_upload(const char *sandbox, struct error *err)
{
	AUTO_JSON json_t *identity = git_find_identity(working_directory());
	struct checkout checkout = { .identity = identity };

	if (!git_locate(working_directory(), &checkout.repository))
		*checkout.repository.common = '\0';
	return tree_upload(&(struct packing){ working_directory(), ".", choose, &checkout },
			   sandbox, SANDBOX_WORKSPACE, err);
}
