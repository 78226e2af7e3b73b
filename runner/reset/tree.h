/*
 * The file systems that are the sandbox's own, and that a job can change. No walk follows a link or
 * enters another mount. Nothing else may be changing them, so there is no race to guard against.
 */
#pragma once

#include "common/wire/message.h"

/* Notes what each holds now. The policy's mounts are the host's, and are never touched. */
int trees_note(struct error *err);

/* Brings each back to that, and checks it. */
int trees_restore(struct error *err);
