/* grep_search. */
#include "runner/tools/call.h"
#include "runner/tools/content.h"
#include "runner/tools/listing.h"
#include "runner/tools/matcher.h"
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

struct search {
	struct matcher matcher;
	bool drops_returns; /* from the ends of lines, before they are tried */
	bool has_seen_returns, asks_for_line_end;
	const char *reading; /* how the pattern was taken, if not as ripgrep would */

	struct listing *listing;
	bool shows_numbers;
	size_t context_lines;

	struct content file;
	size_t clean_size; /* so much of it is known to have no NUL */
	size_t matches, printed, costly_files;
	struct buffer costly; /* a marker for each */
	bool has_ended;
	const char *limit_reached; /* on results, if that is why */
	struct error *err;
};

static void end_at_limit(struct search *search, const char *limit)
{
	search->limit_reached = limit;
	search->has_ended = true;
}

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
		end_at_limit(search, "1 MiB output");
}

/* Of the lines from `matched`, which is at `start`, to `last`. */
static void print_match(struct search *search, const char *name, size_t start, size_t matched,
			size_t last, size_t offset)
{
	struct slice text = search->file.all;
	size_t number = matched;

	for (; start && matched - number < search->context_lines; number--)
		start = line_start(text, start - 1);
	for (; start < text.size && number <= last + search->context_lines && !search->has_ended;
	     number++) {
		struct slice line = line_at(text, start);

		if (!is_text_through(search, line))
			break;
		print_line(search, name, number, number >= matched && number <= last ? ':' : '-',
			   line, number == matched ? offset : 0);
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
	search->has_ended = ++search->costly_files == COSTLY_FILES_MAX;
}

struct match {
	size_t start, offset; /* of its first line, and within that */
	size_t last;          /* the start of its last line */
	size_t next;          /* where to go on */
};

/* These return 0, PCRE2_ERROR_NOMATCH or another error, and set `start` and `next` in any case. */
static ssize_t try_line(const struct search *search, size_t at, struct match *match)
{
	struct slice text = search->file.all;
	ssize_t offset = search->matcher.is_literal ? matcher_find(&search->matcher, text, at) : 0;

	*match = (struct match){ .next = text.size };
	if (offset == PCRE2_ERROR_NOMATCH)
		return offset;
	match->start = match->last = offset > 0 ? line_start(text, (size_t)offset) : at;

	struct slice line = line_at(text, match->start);

	match->next = match->start + line.size + 1;
	line.size -= search->drops_returns && line.size && line.bytes[line.size - 1] == '\r';
	offset = matcher_find(&search->matcher, line, 0);
	match->offset = (size_t)MAX(offset, 0);
	return MIN(offset, 0);
}

static ssize_t try_rest(const struct search *search, size_t at, struct match *match)
{
	struct slice text = search->file.all;
	ssize_t offset = matcher_find(&search->matcher, text, at);

	*match = (struct match){ .start = line_start(text, at), .next = text.size };
	if (offset < 0)
		return offset;

	size_t first = (size_t)offset, end = MAX(matcher_end(&search->matcher), first);

	if ((match->start = line_start(text, first)) == text.size)
		return PCRE2_ERROR_NOMATCH;
	match->offset = first - match->start;
	match->last = line_start(text, end - (end > first));
	/* The next may start in the last line of this one, but a line alone matches only once. */
	match->next = match->last > match->start
			      ? end
			      : match->start + line_at(text, match->start).size + 1;
	return 0;
}

static void search_file(struct search *search, const char *path)
{
	struct slice text = search->file.all, first = line_at(text, 0);
	size_t number = 1, counted = 0; /* line `number` starts at `counted` */
	struct match match = { 0 };

	search->clean_size = 0;
	search->has_seen_returns |= first.size && first.bytes[first.size - 1] == '\r';
	for (size_t tried = 1; match.next < text.size; tried++) {
		if (search->matches == TOOL_MATCHES_MAX)
			end_at_limit(search, "100 matches");
		else if (tried % LINES_BETWEEN_CLOCKS == 0 &&
			 now_ms() >= search->listing->give_up_ms)
			search->has_ended = search->listing->ran_out_of_time = true;
		if (search->has_ended)
			return;

		ssize_t result = (search->matcher.spans_lines ? try_rest : try_line)(
			search, match.next, &match);

		if (result == PCRE2_ERROR_NOMATCH)
			continue;
		number += count_lines(text.bytes + counted, text.bytes + match.start);
		counted = match.start;
		if (result < 0) {
			note_costly(search, name_shown(path), number);
			return;
		}
		search->matches++;
		if (!is_text_through(search, line_at(text, match.last))) {
			printf("%s: binary file matches\n", name_shown(path));
			return;
		}
		print_match(search, name_shown(path), match.start, number,
			    number + count_lines(text.bytes + match.start, text.bytes + match.last),
			    match.offset);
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

static bool on_entry(struct listing *listing, int dir, const char *name, bool is_directory UNUSED)
{
	struct search *search = listing->context;

	if (load(&search->file, dir, name) == 0)
		search_file(search, listing->path);
	else if (errno != ENOENT)
		omissions_add(&listing->unreadable, listing->path, strerror(errno));
	return !search->has_ended;
}

static void print_summary(const struct search *search)
{
	printf("\n---\nTotal matches: %zu\n%.*s", search->matches,
	       (int)buffer_size(&search->costly), buffer_bytes(&search->costly));
	if (search->matches && search->reading)
		printf("[nothing matched as ripgrep reads the pattern; these match %s]\n",
		       search->reading);
	if (!search->matches && search->asks_for_line_end)
		puts("[\\n matches the end of a line; for a backslash and an n, write \\\\n]");
	if (!search->listing->reported && search->listing->filtered)
		puts("[no file was searched: the globs match none. Use *.c for a kind of file, and "
		     "src/** for a directory's files]");
	if (search->costly_files == COSTLY_FILES_MAX)
		puts("[results incomplete: no later file was searched]");
	if (search->limit_reached)
		printf("[%s limit reached. Narrow the path/pattern/include to see more.]\n",
		       search->limit_reached);
	listing_print_omissions(search->listing, search->limit_reached ? YIELD_FULL
						 : search->matches     ? YIELD_SOME
								       : YIELD_NONE);
}

static int search_path(struct search *search, const struct tool_call *call, struct error *err)
{
	if (load(&search->file, AT_FDCWD, search->listing->filter->top) == 0)
		search_file(search, strlen(call->given) < PATH_MAX ? call->given : call->path);
	else if (errno == ENOENT || errno == ENOTDIR)
		return call_fail(call, "path does not exist", errno, err);
	else if (errno != EISDIR || listing_run(search->listing) < 0)
		return call_fail(call, "failed to open file", 0, err);
	return 0;
}

static bool has_found_nothing(const struct search *search)
{
	return !search->matches && !search->costly_files && !search->listing->ran_out_of_time;
}

/* `settings` is a matcher that is not yet compiled. */
static void try_reading(struct search *search, const struct tool_call *call,
			struct matcher settings, const char *pattern, const char *reading)
{
	struct error unused;

	if (!has_found_nothing(search) || matcher_compile(&settings, pattern, &unused) < 0)
		return;
	search->matcher = settings;
	search->reading = reading;
	search_path(search, call, &unused);
}

/* A model that writes a pattern for another tool would conclude that the text is not there. */
static void try_other_readings(struct search *search, const struct tool_call *call,
			       struct matcher settings)
{
	const char *pattern = call_text(call, "pattern");
	struct matcher plain = settings, spanning = settings;
	AUTO_BUFFER struct buffer basic = { 0 };

	plain.is_literal = spanning.spans_lines = true;
	if (pattern_looks_basic(pattern) && pattern_from_basic(pattern, &basic) == 0)
		try_reading(search, call, settings, (const char *)buffer_bytes(&basic),
			    "as grep reads it, with \\| between choices");
	/* The others are for an expression that is valid. */
	if (!search->matcher.code)
		return;
	if (search->has_seen_returns && strchr(pattern, '$')) {
		search->drops_returns = true;
		try_reading(search, call, settings, pattern, "with $ before a CRLF");
	}
	if (strstr(pattern, "(?s") || strstr(pattern, "[\\s\\S]"))
		try_reading(search, call, spanning, pattern, "across lines");
	if (strchr(pattern, '\\') ? strstr(pattern, "\\n") : strpbrk(pattern, "([$+?"))
		try_reading(search, call, plain, pattern, "as plain text");
}

/* The process ends after this, which frees what the search holds. */
int tool_grep_search(const struct tool_call *call, struct error *err)
{
	static struct filter filter;
	int64_t context_lines =
		MAX(call_number(call, "context_lines"),
		    MAX(call_number(call, "before_context"), call_number(call, "after_context")));
	const struct matcher settings = { .is_literal = call_number(call, "literal"),
					  .ignores_case = call_number(call, "ignore_case"),
					  .spans_lines = call_number(call, "multiline"),
					  .dot_spans_lines = call_number(call, "multiline") };
	struct listing listing = { .filter = &filter,
				   .wants_files = true,
				   .give_up_ms = call->give_up_ms,
				   .on_entry = on_entry };
	struct search search = { .matcher = settings,
				 .listing = &listing,
				 .shows_numbers = context_lines > 0 ||
						  call_number(call, "return_line_numbers"),
				 .context_lines = (size_t)MAX(context_lines, 0),
				 .err = err };

	listing.context = &search;
	if (filter_read(&filter, call, err) < 0)
		return -1;

	bool is_valid = matcher_compile(&search.matcher, call_text(call, "pattern"), err) == 0;

	search.asks_for_line_end = search.matcher.spans_lines && !settings.spans_lines &&
				   strstr(call_text(call, "pattern"), "\\n");
	if (is_valid && (search_path(&search, call, err) < 0 ||
			 (has_found_nothing(&search) && listing_widen(&listing) &&
			  search_path(&search, call, err) < 0)))
		return -1;
	if (!settings.is_literal)
		try_other_readings(&search, call, settings);
	if ((search.costly_files || !is_valid) && !search.matches)
		return -1;
	print_summary(&search);
	return 0;
}
