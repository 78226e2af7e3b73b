/* Tells files that a model can read, or look at, from those that would be garbage to it. */
#pragma once

#include "common/base/util.h"

/* The media type of a PNG, JPEG, GIF or WebP image, which are what models take. Or NULL. */
const char *media_image_type(struct slice file);

/* Text in another encoding is not, nor is text with a stray byte or with NUL between its fields. */
bool media_is_binary(struct slice bytes);
