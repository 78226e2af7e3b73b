/* Everything that the supervisor can ask of the broker. */
#pragma once

#include "common/wire/message.h"

/* For a call that no supervisor is waiting on. */
#define NO_CLIENT (-1)

/* The link's handler. -1 means that the supervisor broke the protocol. */
int requests_receive(void *owner, const struct msg *msg, struct error *err);

/* Sends a message within the supervisor's call `client`, and closes the call if it is an ending. */
void requests_answer(int client, struct msg msg);
void requests_fail(int client, const struct error *err);

/* Ends each OPEN that is waiting on this sandbox. */
struct sandbox;
void requests_answer_waiters(const struct sandbox *sandbox, struct msg msg);

/* The supervisor is gone: cancels what it had asked for. */
void requests_forget_all(void);
