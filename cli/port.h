#pragma once

#include "common/base/error.h"

/* For --publish, before there is a sandbox to undo. A bad port is fatal. */
void ports_check(struct strings words);

/* Forwards each from this machine to the sandbox, for as long as the command runs. */
int ports_forward_all(struct strings words, const char *sandbox, struct error *err);
