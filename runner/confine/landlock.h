/*
 * A read-only mount does not keep a job from a socket or a FIFO in it. The launcher has covered
 * those that it found, and Landlock is for those that come later: FIFOs from Linux 5.19, and
 * sockets from 7.1. Its rights pass down a path, so a FIFO stays open to writing where the mount
 * lies below a writable directory.
 */
#pragma once

#include "common/wire/message.h"

/* Confines this process and all that it starts, as far as the kernel can. */
int landlock_confine(const struct setup *setup, struct error *err);
