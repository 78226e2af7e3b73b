/* Which message may come from the supervisor when. */
#pragma once

#include "common/wire/message.h"

/* The link's handler. -1 means that the supervisor broke the protocol. */
int dispatch_receive(void *owner, const struct msg *msg, struct error *err);

/* After a reload: cancels what was asked for with a credential that is no longer good. */
void dispatch_drop_revoked(void);

/* The supervisor is gone, or soon will be: cancels what it had asked for, but background jobs. */
void dispatch_forget_all(enum cancel_cause cause);
