/*
 * Standard, padded base64 for job output. libsodium's takes constant time, as keys need, and held a
 * stream to a fraction of what the channel carries.
 */
#pragma once

#include "common/base/buffer.h"

/* Both append to `out`. Decoding skips line breaks, and fails on anything else out of place. */
int base64_encode(struct slice bytes, struct buffer *out);
int base64_decode(struct slice text, struct buffer *out);
