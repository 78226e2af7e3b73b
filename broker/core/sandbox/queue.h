/* When the host is full, sandboxes wait. Whoever holds the smallest share of it is served first. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* These take a new sandbox that is counted as queued. The first changes nothing. */
int queue_check(const struct sandbox *sandbox, struct error *err);

/* Launches it, or leaves it waiting. */
int queue_join(struct sandbox *sandbox, struct error *err);

/* Whether a spare would take room from nobody. */
bool queue_has_room_for(const struct sandbox_config *config);

/* There may be room now. It is filled later, from the loop. */
void queue_wake(void);

int queue_init(struct error *err);
