/* Runs cordon-launcher, as a launcher or a sweeper. */
#pragma once

#include "common/wire/link.h"

int child_find_launcher(struct error *err);

/* Makes a link, and returns its far end or -1. */
int child_connect(struct link **link, const struct link_handler *handler, void *owner);

/* `stream` may be -1. */
pid_t child_spawn(uint64_t backend, const char *mode, int control, int stream, struct error *err);
