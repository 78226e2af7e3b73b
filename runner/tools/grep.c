/* grep_search. */
#define PCRE2_CODE_UNIT_WIDTH 8

#include <fcntl.h>
#include <pcre2.h>
#include <stdio.h>

#include "common/base/text.h"
#include "runner/tools/call.h"
#include "runner/tools/content.h"
#include "runner/tools/listing.h"

/* A hundred matches in minified files, with context, could otherwise be gigabytes. */
#define OUTPUT_MAX MIB
#define LINE_SHOWN_MAX TOOL_TEXT_MAX
#define STEPS_MAX 10000000
#define BACKTRACK_MEMORY_MAX (4 * MIB)
#define LINES_BETWEEN_CLOCKS 16
/* One minified file must not spoil a search, and a hopeless pattern must not take all day. */
#define COSTLY_FILES_MAX 8

enum ending {
	ENDING_NONE,
	ENDING_MATCHES,
	ENDING_OUTPUT,
	ENDING_TIME,
	ENDING_COSTLY
};

struct search {
	pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	bool is_compiled; /* to machine code */
	bool is_literal;  /* so it can be looked for across lines, which is several times as fast */
	bool shows_numbers;
	size_t context_lines;
	uint64_t give_up_ms;

	struct content file;
	size_t matches, printed, costly_files;
	enum ending ending;
	struct error *err;
};

static int compile(struct search *search, const struct tool_call *call)
{
	/* The last three are where ECMAScript differs from Perl. */
	const uint32_t as_regex = PCRE2_NEVER_UTF | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS |
				  PCRE2_MATCH_UNSET_BACKREF;
	const char *pattern = call_text(call, "pattern");
	PCRE2_UCHAR reason[256];
	PCRE2_SIZE offset;
	int problem;

	search->is_literal = call_number(call, "literal") || !strpbrk(pattern, "\\^$.[|()?*+{");
	search->code =
		pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
			      (search->is_literal ? PCRE2_LITERAL : as_regex) |
				      (call_number(call, "ignore_case") ? PCRE2_CASELESS : 0),
			      &problem, &offset, NULL);
	if (!search->code) {
		pcre2_get_error_message(problem, reason, sizeof(reason));
		return error_set(search->err, ERR_INVALID, "invalid regex: %s at offset %zu",
				 reason, offset);
	}
	search->is_compiled = pcre2_jit_compile(search->code, PCRE2_JIT_COMPLETE) == 0;
	search->match = pcre2_match_data_create(1, NULL);
	search->limits = pcre2_match_context_create(NULL);
	if (!search->match || !search->limits)
		return error_no_memory(search->err);
	pcre2_set_match_limit(search->limits, STEPS_MAX);
	pcre2_set_heap_limit(search->limits, BACKTRACK_MEMORY_MAX / KIB);
	pcre2_jit_stack_assign(search->limits, NULL,
			       pcre2_jit_stack_create(32 * KIB, BACKTRACK_MEMORY_MAX, NULL));
	return 0;
}

static int match(const struct search *search, struct slice text)
{
	return (search->is_compiled ? pcre2_jit_match : pcre2_match)(
		search->code, text.bytes, text.size, 0, 0, search->match, search->limits);
}

static void print_line(struct search *search, const char *name, size_t number, char mark,
		       struct slice line)
{
	if (search->ending)
		return;
	search->printed +=
		(size_t)(search->shows_numbers ? printf("%s%c%zu%c", name, mark, number, mark)
					       : printf("%s%c", name, mark));

	size_t shown = line.size <= LINE_SHOWN_MAX
			       ? line.size
			       : LINE_SHOWN_MAX - utf8_unfinished(line.bytes, LINE_SHOWN_MAX);

	search->printed += fwrite(line.bytes, 1, shown, stdout) + 1;
	puts(shown < line.size ? " [line truncated]" : "");
	if (search->printed > OUTPUT_MAX)
		search->ending = ENDING_OUTPUT;
}

static void print_match(struct search *search, const char *name, size_t start, size_t matched)
{
	struct slice text = search->file.all;
	size_t number = matched;

	for (; start && matched - number < search->context_lines; number--)
		start = line_start(text, start - 1);
	for (; start < text.size && number <= matched + search->context_lines && !search->ending;
	     number++) {
		struct slice line = line_at(text, start);

		print_line(search, name, number, number == matched ? ':' : '-', line);
		start += line.size + 1;
	}
	if (search->context_lines)
		fputs("--\n", stdout);
	search->matches++;
}

/* The start of the next line that is worth trying, or the end. */
static size_t skip_ahead(const struct search *search, size_t at)
{
	struct slice text = search->file.all;

	if (!search->is_literal)
		return at;
	if (match(search, (struct slice){ text.bytes + at, text.size - at }) < 0)
		return text.size;
	return line_start(text, at + pcre2_get_ovector_pointer(search->match)[0]);
}

static void search_file(struct search *search, const char *name)
{
	struct slice text = search->file.all;
	size_t number = 1, counted = 0; /* line `number` starts at `counted` */

	for (size_t at = 0, tried = 1; at < text.size && !search->ending; tried++) {
		if (search->matches == TOOL_MATCHES_MAX)
			search->ending = ENDING_MATCHES;
		else if (tried % LINES_BETWEEN_CLOCKS == 0 && now_ms() >= search->give_up_ms)
			search->ending = ENDING_TIME;
		if (search->ending || (at = skip_ahead(search, at)) == text.size)
			return;

		struct slice line = line_at(text, at);
		int result = match(search, line);

		if (result != PCRE2_ERROR_NOMATCH) {
			number += count_lines(text.bytes + counted, line.bytes);
			counted = at;
		}
		if (result >= 0) {
			print_match(search, name, at, number);
		} else if (result != PCRE2_ERROR_NOMATCH) {
			error_set(search->err, ERR_INVALID,
				  "regex too costly on line %zu of %.700s; simplify it, use "
				  "literal, or exclude that file",
				  number, name);
			if (++search->costly_files == COSTLY_FILES_MAX)
				search->ending = ENDING_COSTLY;
			return;
		}
		at += line.size + 1;
	}
}

static bool visit(void *context, const struct listed *entry)
{
	struct search *search = context;

	if (content_load(&search->file, entry->dir, entry->name) == 0)
		search_file(search, entry->path);
	return !search->ending;
}

/* The process ends after this, which frees what PCRE2 holds. */
int tool_grep_search(const struct tool_call *call, struct error *err)
{
	static const char *const markers[] = {
		[ENDING_NONE] = "",
		[ENDING_MATCHES] = "[100 matches limit reached. Narrow the path/pattern/include to "
				   "see more.]\n",
		[ENDING_OUTPUT] = "[1 MiB output limit reached. Narrow the path/pattern/include to "
				  "see more.]\n",
		[ENDING_COSTLY] = "",
		[ENDING_TIME] = "[results truncated: time budget or unreadable directory]\n",
	};
	int64_t context_lines = call_number(call, "context_lines");
	struct search search = { .shows_numbers = context_lines > 0 ||
						  call_number(call, "return_line_numbers"),
				 .context_lines = (size_t)MAX(context_lines, 0),
				 .give_up_ms = call->give_up_ms,
				 .err = err };
	struct listing listing = { .include = call_text(call, "include"),
				   .exclude = call_text(call, "exclude"),
				   .wants_files = true,
				   .give_up_ms = call->give_up_ms,
				   .visit = visit,
				   .context = &search };

	if (compile(&search, call) < 0)
		return -1;
	if (content_load(&search.file, AT_FDCWD, call->path) == 0)
		search_file(&search, call->given);
	else if (errno == ENOENT || errno == ENOTDIR)
		return call_fail(call, "path does not exist", errno, err);
	else if (errno != EISDIR || listing_run(&listing, call->path) < 0)
		return call_fail(call, "failed to open file", 0, err);
	if (search.costly_files && !search.matches)
		return -1;
	printf("\n---\nTotal matches: %zu\n%s", search.matches,
	       markers[listing.ran_out_of_time ? ENDING_TIME : search.ending]);
	if (search.costly_files)
		printf("[results incomplete: %s]\n", err->message);
	return 0;
}
