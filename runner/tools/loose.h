/*
 * Text as a model is apt to retype it: with no space at the ends of lines, and with plain quotes,
 * dashes and spaces for typographic ones. Line feeds are kept, so line n stays line n.
 */
#pragma once

#include "common/base/buffer.h"

int loosen(struct slice text, struct buffer *out);

/* How many bytes the loose form drops from the end. */
size_t loose_blanks_at_end(struct slice text);

/* The offset in `text` of what stands at `offset` in its loose form. */
size_t loose_to_exact(struct slice text, struct slice loose, size_t offset);
