/* grep_search. */
#include <fcntl.h>
#include <stdio.h>

#include "common/base/text.h"
#include "runner/tools/call.h"
#include "runner/tools/content.h"
#include "runner/tools/listing.h"
#include "runner/tools/pattern.h"

/* A hundred matches in minified files, with context, could otherwise be gigabytes. */
#define OUTPUT_MAX MIB
#define LINE_SHOWN_MAX TOOL_TEXT_MAX
#define SHOWN_AROUND_MATCH KIB
#define LINES_BETWEEN_CLOCKS 16
/* One minified file must not spoil a search, and a hopeless pattern must not take all day. */
#define COSTLY_FILES_MAX 8
/* As for ripgrep, a NUL this early makes the whole file binary, and a later one what follows it. */
#define BINARY_PROBE_SIZE (64 * KIB)

enum ending {
	ENDING_NONE,
	ENDING_MATCHES,
	ENDING_OUTPUT,
	ENDING_TIME,
	ENDING_COSTLY
};

struct search {
	struct pattern pattern;
	struct listing *listing;
	bool shows_numbers;
	size_t context_lines;

	struct content file;
	size_t clean_size; /* so much of it is known to have no NUL */
	size_t matches, printed, costly_files;
	struct buffer costly; /* a marker for each */
	enum ending ending;
	struct error *err;
};

static bool is_text_through(struct search *search, struct slice line)
{
	struct slice text = search->file.all;
	size_t end = (size_t)(line.bytes - text.bytes) + line.size, known = search->clean_size;

	end = MAX(end, MIN(text.size, BINARY_PROBE_SIZE));
	if (end > known && memchr(text.bytes + known, '\0', end - known))
		return false;
	search->clean_size = MAX(known, end);
	return true;
}

/* Of a line that is too long, this shows the start, or else the part with `offset` in it. */
static void print_line(struct search *search, const char *name, size_t number, char mark,
		       struct slice line, size_t offset)
{
	size_t skipped = line.size > LINE_SHOWN_MAX && offset > LINE_SHOWN_MAX - SHOWN_AROUND_MATCH
				 ? offset - SHOWN_AROUND_MATCH
				 : 0;

	skipped -= utf8_unfinished(line.bytes, skipped);
	line = slice_after(line, skipped);

	size_t shown = utf8_fitting(line, LINE_SHOWN_MAX);

	search->printed +=
		(size_t)(search->shows_numbers ? printf("%s%c%zu%c", name, mark, number, mark)
					       : printf("%s%c", name, mark));
	fputs(skipped ? "[line truncated] " : "", stdout);
	search->printed += fwrite(line.bytes, 1, shown, stdout) + 1;
	puts(shown < line.size ? " [line truncated]" : "");
	if (search->printed > OUTPUT_MAX)
		search->ending = ENDING_OUTPUT;
}

static void print_match(struct search *search, const char *name, size_t start, size_t matched,
			size_t offset)
{
	struct slice text = search->file.all;
	size_t number = matched;

	for (; start && matched - number < search->context_lines; number--)
		start = line_start(text, start - 1);
	for (; start < text.size && number <= matched + search->context_lines && !search->ending;
	     number++) {
		struct slice line = line_at(text, start);

		if (!is_text_through(search, line))
			break;
		print_line(search, name, number, number == matched ? ':' : '-', line,
			   number == matched ? offset : 0);
		start += line.size + 1;
	}
	if (search->context_lines)
		fputs("--\n", stdout);
}

static void note_costly(struct search *search, const char *name, size_t number)
{
	error_set(search->err, ERR_INVALID,
		  "regex too costly on line %zu of %.700s; simplify it, use literal, or exclude "
		  "that file",
		  number, name);
	buffer_printf(&search->costly, "[results incomplete: %s]\n", search->err->message);
	if (++search->costly_files == COSTLY_FILES_MAX)
		search->ending = ENDING_COSTLY;
}

/* The start of the next line that is worth trying, or the end. */
static size_t skip_ahead(const struct search *search, size_t at)
{
	struct slice text = search->file.all;
	size_t offset = 0;

	if (!search->pattern.is_literal)
		return at;
	if (pattern_find(&search->pattern, slice_after(text, at), &offset) == FOUND_NOTHING)
		return text.size;
	return line_start(text, at + offset);
}

static void search_file(struct search *search, const char *path)
{
	struct slice text = search->file.all;
	size_t number = 1, counted = 0; /* line `number` starts at `counted` */

	search->clean_size = 0;
	for (size_t at = 0, tried = 1, offset; at < text.size && !search->ending; tried++) {
		if (search->matches == TOOL_MATCHES_MAX)
			search->ending = ENDING_MATCHES;
		else if (tried % LINES_BETWEEN_CLOCKS == 0 &&
			 now_ms() >= search->listing->give_up_ms)
			search->ending = ENDING_TIME;
		if (search->ending || (at = skip_ahead(search, at)) == text.size)
			return;

		struct slice line = line_at(text, at);
		enum finding finding = pattern_find(&search->pattern, line, &offset);

		if (finding != FOUND_NOTHING) {
			number += count_lines(text.bytes + counted, line.bytes);
			counted = at;
		}
		if (finding == FOUND_TOO_COSTLY) {
			note_costly(search, name_shown(path), number);
			return;
		}
		if (finding == FOUND_MATCH) {
			search->matches++;
			if (!is_text_through(search, line)) {
				printf("%s: binary file matches\n", name_shown(path));
				return;
			}
			print_match(search, name_shown(path), at, number, offset);
		}
		at += line.size + 1;
	}
}

static int load(struct content *file, int dir, const char *path)
{
	static const uint8_t mark[] = { 0xef, 0xbb, 0xbf };

	if (content_load(file, dir, path) < 0 || content_decode(file) < 0)
		return -1;
	/* A byte order mark is no part of the first line. */
	if (file->all.size >= sizeof(mark) && memcmp(file->all.bytes, mark, sizeof(mark)) == 0)
		file->all = slice_after(file->all, sizeof(mark));
	return 0;
}

static bool on_entry(void *context, const struct listed *entry)
{
	struct search *search = context;

	if (load(&search->file, entry->dir, entry->name) == 0)
		search_file(search, entry->path);
	else if (errno != ENOENT)
		omissions_add(&search->listing->unreadable, entry->path, strerror(errno));
	return !search->ending;
}

static void print_summary(const struct search *search)
{
	static const char *const markers[] = {
		[ENDING_NONE] = "",
		[ENDING_MATCHES] = "[100 matches limit reached. Narrow the path/pattern/include to "
				   "see more.]\n",
		[ENDING_OUTPUT] = "[1 MiB output limit reached. Narrow the path/pattern/include to "
				  "see more.]\n",
		[ENDING_TIME] = "",
		[ENDING_COSTLY] = "[results incomplete: no later file was searched]\n",
	};

	printf("\n---\nTotal matches: %zu\n%.*s%s", search->matches,
	       (int)buffer_size(&search->costly), buffer_bytes(&search->costly),
	       markers[search->ending]);
	search->listing->ran_out_of_time |= search->ending == ENDING_TIME;
	listing_print_omissions(search->listing, search->ending == ENDING_MATCHES ||
							 search->ending == ENDING_OUTPUT);
}

/* The process ends after this, which frees what the search holds. */
int tool_grep_search(const struct tool_call *call, struct error *err)
{
	int64_t context_lines = call_number(call, "context_lines");
	struct listing listing = { .include = call_text(call, "include"),
				   .exclude = call_text(call, "exclude"),
				   .wants_files = true,
				   .give_up_ms = call->give_up_ms,
				   .on_entry = on_entry };
	struct search search = { .listing = &listing,
				 .shows_numbers = context_lines > 0 ||
						  call_number(call, "return_line_numbers"),
				 .context_lines = (size_t)MAX(context_lines, 0),
				 .err = err };

	listing.context = &search;
	if (pattern_compile(&search.pattern, call_text(call, "pattern"),
			    call_number(call, "literal"), call_number(call, "ignore_case"),
			    err) < 0)
		return -1;
	if (load(&search.file, AT_FDCWD, call->path) == 0)
		search_file(&search, strlen(call->given) < PATH_MAX ? call->given : call->path);
	else if (errno == ENOENT || errno == ENOTDIR)
		return call_fail(call, "path does not exist", errno, err);
	else if (errno != EISDIR || listing_run(&listing, call->path) < 0)
		return call_fail(call, "failed to open file", 0, err);
	if (search.costly_files && !search.matches)
		return -1;
	print_summary(&search);
	return 0;
}
