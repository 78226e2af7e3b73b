/*
 * How a sweep tells a leftover from a live sandbox. Before it makes anything, a launcher locks one
 * byte of a file that all of the server's launchers share, and the kernel unlocks it however the
 * launcher ends. No list has to be kept in step, and it holds across a restart of the broker.
 */
#pragma once

#include "common/base/error.h"

int claim_take(const char *server_id, const char *id, struct error *err);

/* cordon-SERVER-ID, for the claim that this process holds. */
const char *claim_name(void);

/* Whether the text is a sandbox's id, and no launcher holds it. */
bool claim_has_lapsed(const char *id);

/* Likewise for a name of the form cordon-SERVER-ID, or that and a dot and more. */
bool claim_has_lapsed_on(const char *name, const char *server_id);
