#include "runner/tools/matcher.h"

#include "runner/tools/pattern.h"

#define STEPS_MAX 10000000
#define BACKTRACK_MEMORY_MAX (4 * MIB)

static uint32_t options_of(const struct matcher *matcher)
{
	/* \C could stop inside a character. An unset group matches nothing, as in JavaScript. */
	const uint32_t as_regex = PCRE2_NEVER_BACKSLASH_C | PCRE2_MATCH_UNSET_BACKREF |
				  (matcher->spans_lines ? PCRE2_MULTILINE : 0) |
				  (matcher->dot_spans_lines ? PCRE2_DOTALL : 0);

	return PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | (matcher->ignores_case ? PCRE2_CASELESS : 0) |
	       (matcher->is_literal ? PCRE2_LITERAL : as_regex);
}

/* Leaves `source` empty for a literal. */
static int translate(struct matcher *matcher, const char *pattern, struct buffer *source,
		     struct error *err)
{
	AUTO_BUFFER struct buffer quoted = { 0 };

	matcher->is_literal |= !strpbrk(pattern, "\\^$.[|()?*+{");
	if (matcher->is_literal && !strchr(pattern, '\n')) {
		matcher->spans_lines = false;
		return 0;
	}
	if (matcher->is_literal) {
		if (pattern_quote(pattern, &quoted) < 0)
			return error_no_memory(err);
		pattern = (const char *)buffer_bytes(&quoted);
		matcher->is_literal = false;
	}
	return pattern_respell(pattern, source, &matcher->spans_lines, err);
}

int matcher_compile(struct matcher *matcher, const char *pattern, struct error *err)
{
	AUTO_BUFFER struct buffer respelled = { 0 };
	pcre2_compile_context *context = pcre2_compile_context_create(NULL);
	PCRE2_UCHAR reason[256];
	PCRE2_SIZE offset;
	int problem;

	if (!context)
		return error_no_memory(err);
	if (translate(matcher, pattern, &respelled, err) < 0)
		return -1;
	if (matcher->spans_lines)
		pcre2_set_newline(context, PCRE2_NEWLINE_ANYCRLF);

	struct slice source =
		matcher->is_literal ? slice_of_text(pattern) : buffer_slice(&respelled);

	matcher->code = pcre2_compile(source.bytes, source.size, options_of(matcher), &problem,
				      &offset, context);
	if (!matcher->code) {
		pcre2_get_error_message(problem, reason, sizeof(reason));
		return error_set(err, ERR_INVALID,
				 "invalid regex: %s; for plain text, set \"literal\" to true",
				 reason);
	}
	matcher->is_compiled = pcre2_jit_compile(matcher->code, PCRE2_JIT_COMPLETE) == 0;
	matcher->match = pcre2_match_data_create(1, NULL);
	matcher->limits = pcre2_match_context_create(NULL);
	if (!matcher->match || !matcher->limits)
		return error_no_memory(err);
	pcre2_set_match_limit(matcher->limits, STEPS_MAX);
	pcre2_set_heap_limit(matcher->limits, BACKTRACK_MEMORY_MAX / KIB);
	pcre2_jit_stack_assign(matcher->limits, NULL,
			       pcre2_jit_stack_create(32 * KIB, BACKTRACK_MEMORY_MAX, NULL));
	return 0;
}

ssize_t matcher_find(const struct matcher *matcher, struct slice text, size_t from)
{
	int result = (matcher->is_compiled ? pcre2_jit_match : pcre2_match)(
		matcher->code, text.bytes, text.size, from, 0, matcher->match, matcher->limits);

	return result < 0 ? result : (ssize_t)pcre2_get_ovector_pointer(matcher->match)[0];
}

size_t matcher_end(const struct matcher *matcher)
{
	return pcre2_get_ovector_pointer(matcher->match)[1];
}
