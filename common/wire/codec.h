/* A message as bytes. */
#pragma once

#include "common/wire/schema.h"

/* Appends a frame. A field beyond its bound is refused by name, and nothing is appended. */
int msg_encode(const struct msg *msg, struct buffer *out, struct error *err);

/* Takes a frame without its length. The message points into both `frame` and `arena`. */
int msg_decode(struct slice frame, struct arena *arena, struct msg *msg, struct error *err);

/* The copy points only into `arena`. */
int msg_copy(const struct msg *msg, struct arena *arena, struct msg *copy, struct error *err);
