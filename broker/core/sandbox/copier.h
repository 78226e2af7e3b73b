/*
 * Joins a copier to a transfer in a sandbox's runner, and passes their messages on. It trusts the
 * copier, and never the runner. launch/snapshot/copier.h has what they say.
 */
#pragma once

#include "broker/core/sandbox/sandbox.h"

struct copier;

/* Called when the files are copied, and after each copier_sync(); or once with a failure. */
typedef void copier_listener(void *owner, const struct error *failure);

/* The copier's own id is the snapshot's, if it makes one. */
struct copier *copier_new(const struct sandbox *sandbox, const struct credential *asker,
			  const struct copy *copy, copier_listener *listener, void *owner,
			  struct error *err);

/* Of the snapshot that it has made. */
uint64_t copier_size(const struct copier *copier);

void copier_sync(struct copier *copier);

/* It erases a draft that the store has not taken. Safe from its listener, and on NULL. */
void copier_free(struct copier *copier);
