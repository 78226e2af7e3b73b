/*
 * The processes that serve one core: the supervisor, the store and the proxies. Each leaves when
 * its channel to that core closes.
 */
#pragma once

#include "common/wire/message.h"

/* Keeps one running for the present core. `on_failure` is for the server's first, if it cannot
 * start. */
void supervisor_keep(void (*on_failure)(void));
int supervisor_kill(const struct msg *request, struct error *err);

/* Returns the core's end. It starts once the last one has written all that it was sent. */
int store_provide(struct error *err);

int proxy_start(const struct msg *request, struct error *err);

/* The core has gone. They get a moment to finish. */
void services_dismiss(void);

/* How long to wait before replacing a child that began then, and has ended so. */
uint64_t restart_delay_ms(uint64_t started_ms, int status);
