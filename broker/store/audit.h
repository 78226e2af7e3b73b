/* Takes the core's lines, and sees to it that the log says where it lacks any. */
#pragma once

#include "common/wire/message.h"

/* `directory` is only for messages, since it is the working one. */
int audit_open(const char *directory, struct error *err);

int audit_take(const struct msg *msg, struct error *err);

extern bool audit_is_failing;
