/* grep_search. */
#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>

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
#define STEPS_MAX 10000000
#define BACKTRACK_MEMORY_MAX (4 * MIB)

struct search {
	pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	bool is_compiled; /* to machine code */
	bool is_literal;  /* so it can be looked for across lines, which is several times as fast */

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

static int compile(struct search *search, const struct tool_call *call, struct error *err)
{
	const char *text = call_text(call, "pattern");
	AUTO_BUFFER struct buffer respelled = { 0 };
	struct slice source = slice_of_text(text);
	/* \C could stop inside a character. An unset group matches nothing, as in JavaScript. */
	const uint32_t as_regex = PCRE2_NEVER_BACKSLASH_C | PCRE2_MATCH_UNSET_BACKREF;
	PCRE2_UCHAR reason[256];
	PCRE2_SIZE offset;
	int problem;

	search->is_literal = call_number(call, "literal") || !strpbrk(text, "\\^$.[|()?*+{");
	if (!search->is_literal) {
		if (pattern_respell(text, &respelled, err) < 0)
			return -1;
		source = buffer_slice(&respelled);
	}
	search->code =
		pcre2_compile(source.bytes, source.size,
			      PCRE2_UTF | PCRE2_MATCH_INVALID_UTF |
				      (search->is_literal ? PCRE2_LITERAL : as_regex) |
				      (call_number(call, "ignore_case") ? PCRE2_CASELESS : 0),
			      &problem, &offset, NULL);
	if (!search->code) {
		pcre2_get_error_message(problem, reason, sizeof(reason));
		return error_set(err, ERR_INVALID, "invalid regex: %s", reason);
	}
	search->is_compiled = pcre2_jit_compile(search->code, PCRE2_JIT_COMPLETE) == 0;
	search->match = pcre2_match_data_create(1, NULL);
	search->limits = pcre2_match_context_create(NULL);
	if (!search->match || !search->limits)
		return error_no_memory(err);
	pcre2_set_match_limit(search->limits, STEPS_MAX);
	pcre2_set_heap_limit(search->limits, BACKTRACK_MEMORY_MAX / KIB);
	pcre2_jit_stack_assign(search->limits, NULL,
			       pcre2_jit_stack_create(32 * KIB, BACKTRACK_MEMORY_MAX, NULL));
	return 0;
}

/*
 * The first match's offset; or PCRE2_ERROR_NOMATCH, or another error if it was too costly. The text
 * need not be UTF-8, but what is not matches nothing.
 */
static ssize_t find(const struct search *search, struct slice text)
{
	int result = (search->is_compiled ? pcre2_jit_match : pcre2_match)(
		search->code, text.bytes, text.size, 0, 0, search->match, search->limits);

	return result < 0 ? result : (ssize_t)pcre2_get_ovector_pointer(search->match)[0];
}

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

static void print_match(struct search *search, const char *name, size_t start, size_t matched,
			size_t offset)
{
	struct slice text = search->file.all;
	size_t number = matched;

	for (; start && matched - number < search->context_lines; number--)
		start = line_start(text, start - 1);
	for (; start < text.size && number <= matched + search->context_lines && !search->has_ended;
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
	search->has_ended = ++search->costly_files == COSTLY_FILES_MAX;
}

/* The start of the next line that is worth trying, or the end. */
static size_t skip_ahead(const struct search *search, size_t at)
{
	struct slice text = search->file.all;
	ssize_t offset = search->is_literal ? find(search, slice_after(text, at)) : 0;

	if (offset == PCRE2_ERROR_NOMATCH)
		return text.size;
	return offset > 0 ? line_start(text, at + (size_t)offset) : at;
}

static void search_file(struct search *search, const char *path)
{
	struct slice text = search->file.all;
	size_t number = 1, counted = 0; /* line `number` starts at `counted` */

	search->clean_size = 0;
	for (size_t at = 0, tried = 1; at < text.size && !search->has_ended; tried++) {
		if (search->matches == TOOL_MATCHES_MAX)
			end_at_limit(search, "100 matches");
		else if (tried % LINES_BETWEEN_CLOCKS == 0 &&
			 now_ms() >= search->listing->give_up_ms)
			search->has_ended = search->listing->ran_out_of_time = true;
		if (search->has_ended || (at = skip_ahead(search, at)) == text.size)
			return;

		struct slice line = line_at(text, at);
		ssize_t offset = find(search, line);

		if (offset != PCRE2_ERROR_NOMATCH) {
			number += count_lines(text.bytes + counted, line.bytes);
			counted = at;
			if (offset < 0) {
				note_costly(search, name_shown(path), number);
				return;
			}
			search->matches++;
			if (!is_text_through(search, line)) {
				printf("%s: binary file matches\n", name_shown(path));
				return;
			}
			print_match(search, name_shown(path), at, number, (size_t)offset);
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
	if (search->costly_files == COSTLY_FILES_MAX)
		puts("[results incomplete: no later file was searched]");
	if (search->limit_reached)
		printf("[%s limit reached. Narrow the path/pattern/include to see more.]\n",
		       search->limit_reached);
	listing_print_omissions(search->listing, search->limit_reached);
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
	if (compile(&search, call, err) < 0)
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
