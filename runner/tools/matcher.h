/* A compiled pattern, with bounds on what a match may cost. It lasts as long as the process. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>

#include "common/base/error.h"

struct matcher {
	bool is_literal; /* so it can be looked for across lines, which is several times as fast */
	bool ignores_case;
	bool spans_lines; /* it is tried on a whole file */
	bool dot_spans_lines;

	pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	bool is_compiled; /* to machine code */
};

/* It starts with what the caller asked for, and the pattern may change the first and the third. */
int matcher_compile(struct matcher *matcher, const char *pattern, struct error *err);

/*
 * The offset of the first match from `from` on; or PCRE2_ERROR_NOMATCH, or another error if it was
 * too costly. The text need not be UTF-8, but what is not matches nothing.
 */
ssize_t matcher_find(const struct matcher *matcher, struct slice text, size_t from);

/* Of the match that was just found. */
size_t matcher_end(const struct matcher *matcher);
