/*
 * Each job loads a filter that sends some of its calls to the runner, and hands over the filter's
 * listener. The runner cannot load that filter for them all, since it has to make those calls
 * itself.
 */
#pragma once

#include <linux/seccomp.h>

#include "runner/confine/syscalls.h"

struct delegation {
	const struct sock_fprog *program;
	void (*answer)(int listener, const struct seccomp_notif *call);
	bool (*is_in_force)(void); /* tested in a child that has loaded it; may be NULL */
};

/* There can be only one. False, with nothing changed, if it did not work in a test child. */
bool listeners_start(const struct delegation *delegation);
bool listeners_are_started(void);

/* In a new child, before a job can reach into it. Does nothing unless started. Sets errno. */
int listeners_enter(void);

/* Ends a job's call with this errno, or with success for 0. */
void listeners_reply(int listener, const struct seccomp_notif *call, int errnum, uint32_t flags);

void listeners_watch(void);

/* For a reset, which must find no socket open. */
void listeners_pause(void);
int listeners_resume(struct error *err);
