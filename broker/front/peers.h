/*
 * Local users. The supervisor cannot name one: it hands over the client's connection, the broker
 * asks the kernel who is at the far end, and the answer is a sealed pass to use in place of a key.
 */
#pragma once

/* For a SOCK_SEQPACKET socket that is readable. -1 if it has closed. */
int peers_answer(int desk);
