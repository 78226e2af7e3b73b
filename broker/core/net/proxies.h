/*
 * The proxies: one for each tenant and profile, from its first use until it has long been idle, or
 * until a reload.
 */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* `fd` is the connected socket, for the listener to take, or -1. */
typedef void proxy_listener(void *owner, const struct msg *msg, int *fd);

/* Returns an id for one connection's steps with the sandbox's proxy, or -1. */
int proxy_reserve(const struct sandbox *sandbox, proxy_listener *listener, void *owner,
		  struct error *err);

/* One at a time. The answer may also come unasked, as an ERROR, if the proxy is lost. */
void proxy_ask(int id, struct msg request);

/* It counts against the bounds until the proxy has answered. */
void proxy_release(int id);

void proxies_follow_policy(void);
