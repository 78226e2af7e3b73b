/*
 * Each job loads a filter that sends some of its calls to the runner, and hands over the filter's
 * listener. The runner cannot load that filter for them all, since it has to make those calls
 * itself.
 */
#pragma once

#include <linux/seccomp.h>

#include "common/base/error.h"

struct delegation {
	int (*load)(void); /* returns the listener */
	void (*answer)(int listener, const struct seccomp_notif *call);
	bool (*holds)(void); /* tried in a child that has loaded it; may be NULL */
};

/* There can be only one. False if a child was not seen to be held, and then nothing has changed. */
bool listeners_start(const struct delegation *delegation);
bool listeners_are_started(void);

/* In a new child, before a job can reach into it. Does nothing unless started. Sets errno. */
int listeners_enter(void);

void listeners_watch(void);

/* For a reset, which must find no socket open. */
void listeners_pause(void);
int listeners_resume(struct error *err);
