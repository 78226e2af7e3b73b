/*
 * Local users. Neither the supervisor nor the core can name one. The supervisor hands over a
 * client's connection, the kernel says who is at the far end, and the answer is a peer token to use
 * in place of a key. It holds a proof, which the core must show to learn the user's name, or to
 * start a sandbox as them.
 */
#pragma once

#include "common/wire/message.h"

/* For a SOCK_SEQPACKET socket that is readable. -1 if it has closed. */
int persons_answer_peer(int socket);

int persons_look_up(const struct msg *request, struct error *err);

/* Whom {user} stands for in this START. NULL if the core has no right to name them. */
const struct person *persons_check(const struct msg *request, struct error *err);
