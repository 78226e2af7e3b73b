/*
 * Holds a sandbox's processes still while a snapshot is taken, with signals, since Docker gives no
 * freezer. A parent is stopped before its children and goes on after them, so that no shell sees
 * its job stop. A job that gets round this spoils only its own snapshot.
 */
#pragma once

#include "common/base/error.h"

/* In the runner, around the life of the child that calls pause_stop_others(). */
int pause_begin(struct error *err);
void pause_end(void);
bool pause_is_on(void);

/* Returns once all of their threads have stopped. */
int pause_stop_others(struct error *err);

/* First thing in any other child. */
void pause_await_end(void);
