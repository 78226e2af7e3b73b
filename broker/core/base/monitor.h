/* The core's channel to the monitor. Without it the core exits. */
#pragma once

#include "common/wire/message.h"

typedef void monitor_listener(void *owner, const struct msg *msg);

/* `on_news` gets what answers no request. */
int monitor_init(monitor_listener *on_news, struct error *err);

/* The owner must last until the answer. */
int monitor_ask(struct msg request, monitor_listener *listener, void *owner, struct error *err);
void monitor_tell(struct msg msg);

/* The next of those that came with the message. */
int monitor_take_fd(void);
void monitor_flush(void);
