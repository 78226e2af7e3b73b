/*
 * file_glob_search. Its answer is fields that end with NUL: the absolute base, and each entry shown
 * after an "f" or a "d". An empty field ends those, and the text for a model follows.
 */
#include <inttypes.h>

#include "runner/tools/call.h"
#include "runner/tools/listing.h"

struct matches {
	int64_t total, limit;
	struct buffer text;
	bool lacks_memory;
};

static bool on_entry(struct listing *listing, int dir UNUSED, const char *name UNUSED,
		     bool is_directory)
{
	struct matches *matches = listing->context;

	if (++matches->total > matches->limit)
		return true;
	printf("%c%s%c", is_directory ? 'd' : 'f', listing->path, '\0');
	matches->lacks_memory |= buffer_printf(&matches->text, "%s%s\n", name_shown(listing->path),
					       is_directory ? "/" : "") < 0;
	return true;
}

static void print_text(const struct matches *matches, struct listing *listing)
{
	printf("%c%.*s\n---\nTotal matches: %" PRId64 "\n", '\0', (int)buffer_size(&matches->text),
	       buffer_bytes(&matches->text), matches->total);
	if (matches->total > matches->limit)
		printf("[%" PRId64 " results limit reached (%" PRId64
		       " total matches). Refine the glob pattern to narrow the search.]\n",
		       matches->limit, matches->total);
	listing_print_omissions(listing, matches->total > matches->limit ? YIELD_FULL
					 : matches->total                ? YIELD_SOME
									 : YIELD_NONE);
}

/* The process ends after this, which frees what the search holds. */
int tool_file_glob_search(const struct tool_call *call, struct error *err)
{
	const char *type = call_text(call, "type");
	int64_t limit = call_number(call, "limit"), max_depth = call_number(call, "max_depth");
	struct matches matches = { .limit = MIN(limit, TOOL_MATCHES_MAX) };
	static struct filter filter;
	struct listing listing = {
		.filter = &filter,
		.wants_files = streq(type, "file") || streq(type, "all"),
		.wants_directories = streq(type, "dir") || streq(type, "all"),
		.max_depth = (size_t)MAX(max_depth, 0),
		.give_up_ms = call->give_up_ms,
		.on_entry = on_entry,
		.context = &matches,
	};

	if (limit < 1)
		return error_set(err, ERR_INVALID,
				 "invalid limit: %" PRId64 " (expected 1 or more)", limit);
	if (!listing.wants_files && !listing.wants_directories)
		return error_set(err, ERR_INVALID,
				 "invalid type: %.200s (expected \"file\", \"dir\" or \"all\")",
				 type);
	if (filter_read(&filter, call, err) < 0)
		return -1;
	printf("%s%c", filter.top, '\0');
	if (listing_run(&listing) < 0 ||
	    (!matches.total && listing_widen(&listing) && listing_run(&listing) < 0))
		return call_fail(call, "path does not exist or is not a directory",
				 errno == ENOTDIR ? ENOTDIR : ENOENT, err);
	if (matches.lacks_memory)
		return error_no_memory(err);
	print_text(&matches, &listing);
	return 0;
}
