/*
 * Text as a model is apt to retype it: with no space at the ends of lines, and with plain quotes,
 * dashes and spaces for typographic ones. Line feeds are kept, so line n stays line n.
 */
#pragma once

#include "common/base/buffer.h"

int loosen(struct slice text, struct buffer *out);

/* The offset in `text` of what stands at `offset` in its loose form. */
size_t loose_to_exact(struct slice text, struct slice loose, size_t offset);
