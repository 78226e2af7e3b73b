/* grep_search's regular expressions mean what they mean to ripgrep, though PCRE2 runs them. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Appends the expression as PCRE2 spells it. */
int pattern_respell(const char *text, struct buffer *out, struct error *err);
