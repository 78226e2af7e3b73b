/*
 * What a background job has sent, held until the supervisor has saved it. If the supervisor or the
 * core dies with some of it in hand, the next one is sent it again. The window bounds it.
 */
#pragma once

#include "common/wire/message.h"
#include "common/wire/window.h"

/* Forgets whatever is held under this call's id, and holds what follows if `is_wanted`. */
void replay_reset(uint64_t id, bool is_wanted);
bool replay_is_on(uint64_t id);

/* uplink_send(), for DATA and for a call's ending. */
void replay_send(const struct msg *msg);

/* Credit comes only for output that has been saved. */
void replay_credit(uint64_t id, uint64_t credit);

/* Sends again what lies past `offset`, and spends a fresh window on it. */
void replay_from(uint64_t id, uint64_t offset, struct window *window);
