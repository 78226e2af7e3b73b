/* On cgroup v2, gets the broker a cgroup of its own to divide. Runs once, before it serves. */
#pragma once

#include "common/base/error.h"
#include "common/base/io.h"

/* Fills in `parent`, or says in `problem` why it could not. On version 1 it does neither. */
void delegation_claim(char parent[static PATH_MAX], struct error *problem);
