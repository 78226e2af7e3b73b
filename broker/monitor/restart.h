/*
 * The monitor starts from a journal and the descriptors that it names. cordon-setup writes the
 * first, and for `cordon restart` the monitor writes one for the installed build.
 */
#pragma once

#include "common/wire/message.h"

int restart_take_over(int journal, struct error *err);

/* Answers once that build has shown that it can take over. The core then leaves. */
int restart_request(const struct msg *request, struct error *err);
bool restart_is_due(void);

/* Returns only on failure, and the server can then go on as it is. */
int restart_now(struct error *err);
