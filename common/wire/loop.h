/* What the long-lived processes need of libevent. */
#pragma once

#include <event2/event.h>

#include "common/base/error.h"

/* The process's one loop. */
extern struct event_base *loop;

int loop_init(struct error *err);

/* Until `is_done`, which is asked after each turn, or until there is no memory for a timer. */
int loop_run(bool (*is_done)(void), struct error *err);

/*
 * The last close of a socket with SO_LINGER blocks, for as long as its maker likes or until a
 * signal comes. Any Unix socket can carry one, which reading or closing the carrier closes. After
 * this call, a signal comes every few milliseconds until the loop's turn is over.
 */
void loop_interrupt_closes(void);

/*
 * Starts, moves or, with UNLIMITED, stops a timer. With no memory for that it breaks the loop,
 * since the process would go on with a deadline that nothing keeps.
 */
void timer_set(struct event *timer, uint64_t delay_ms);

/* Calls back whenever the descriptor is readable. NULL on failure. */
struct event *event_watch(int fd, event_callback_fn callback, void *context);

/* As event_free(), but takes NULL. */
void event_release(struct event *event);
