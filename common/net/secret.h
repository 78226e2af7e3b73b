/* A credential's value, which only cordon-setup, to check it, and a proxy ever read. */
#pragma once

#include "common/wire/message.h"

/* `value` gets no NUL. No message quotes it. */
int secret_read(const struct secret *secret, struct buffer *value, struct error *err);
