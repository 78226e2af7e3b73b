/*
 * How a sweep tells a leftover from a live sandbox. Before it makes anything, a launcher locks one
 * byte of a file that all of the server's launchers share, and the kernel unlocks it however the
 * launcher ends. No list has to be kept in step, and it holds across a restart of the broker.
 */
#pragma once

#include "common/wire/limits.h"

int lock_sandbox(const char *id, struct error *err);

/* cordon-SERVER-ID, by which a sweep knows what a launcher has made. */
#define LAUNCH_NAME(launch) FORMAT("cordon-%s-%s", (launch)->server_id, (launch)->id)

/* Whether the text is a sandbox's id, and no launcher holds it. */
bool lock_is_free(const char *id);

/* The same for a name of the form cordon-SERVER-ID, or that and a dot and more. */
bool lock_is_free_for_name(const char *name, const char *server_id);
