/* grep_search's regular expressions mean what they mean to ripgrep, though PCRE2 runs them. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Appends the expression as PCRE2 spells it. Sets `spans_lines` if it asks for a line's end. */
int pattern_respell(const char *text, struct buffer *out, bool *spans_lines, struct error *err);

/* These append an expression and a NUL: for plain text, and for one of grep's basic expressions. */
int pattern_quote(const char *text, struct buffer *out);
int pattern_from_basic(const char *text, struct buffer *out);

/* Whether it has \| between two choices, as grep takes it, and not for the || or | of some code. */
bool pattern_looks_basic(const char *text);
