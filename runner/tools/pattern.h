/* grep_search's regular expressions. PCRE2 runs them, and they mean what they mean to ripgrep. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>

#include "common/base/error.h"

/* It is never freed, since the process ends with its search. */
struct pattern {
	pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	bool is_compiled; /* to machine code */
	bool is_literal;  /* so it can be looked for across lines, which is several times as fast */
};

enum finding {
	FOUND_NOTHING,
	FOUND_MATCH,
	FOUND_TOO_COSTLY
};

int pattern_compile(struct pattern *pattern, const char *text, bool is_literal, bool ignores_case,
		    struct error *err);

/* The text need not be UTF-8, but what is not matches nothing. Sets `offset` for a match. */
enum finding pattern_find(const struct pattern *pattern, struct slice text, size_t *offset);
