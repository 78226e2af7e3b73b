/*
 * file_glob_search. Its answer is fields that end with NUL: the absolute base, each entry shown
 * after an "f" or a "d", and last "=TOTAL", or "+TOTAL" if some of the tree was not seen.
 */
#include <inttypes.h>
#include <stdio.h>

#include "runner/tools/call.h"
#include "runner/tools/listing.h"

struct tally {
	int64_t total, limit;
};

static bool visit(void *context, const struct listed *entry)
{
	struct tally *tally = context;

	if (++tally->total <= tally->limit)
		printf("%c%s%c", entry->is_directory ? 'd' : 'f', entry->path, '\0');
	return true;
}

int tool_file_glob_search(const struct tool_call *call, struct error *err)
{
	const char *type = call_text(call, "type");
	int64_t limit = call_number(call, "limit"), max_depth = call_number(call, "max_depth");
	struct tally tally = { .limit = MIN(limit, TOOL_MATCHES_MAX) };
	struct listing listing = {
		.include = call_text(call, "include"),
		.exclude = call_text(call, "exclude"),
		.wants_files = streq(type, "file") || streq(type, "all"),
		.wants_directories = streq(type, "dir") || streq(type, "all"),
		.max_depth = (size_t)MAX(max_depth, 0),
		.give_up_ms = call->give_up_ms,
		.visit = visit,
		.context = &tally,
	};

	if (limit < 1)
		return error_set(err, ERR_INVALID,
				 "invalid limit: %" PRId64 " (expected 1 or more)", limit);
	if (!listing.wants_files && !listing.wants_directories)
		return error_set(err, ERR_INVALID,
				 "invalid type: %.200s (expected \"file\", \"dir\" or \"all\")",
				 type);
	printf("%s%c", call->path, '\0');
	if (listing_run(&listing, call->path) < 0)
		return call_fail(call, "path does not exist or is not a directory",
				 errno == ENOTDIR ? ENOTDIR : ENOENT, err);
	printf("%c%" PRId64 "%c", listing.ran_out_of_time || listing.met_unreadable ? '+' : '=',
	       tally.total, '\0');
	return 0;
}
