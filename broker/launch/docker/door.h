/*
 * The engine's relay passes every message through two more processes, which costs a short job a
 * quarter of its time. So the container is given a socket to knock on, once, and its runner gets
 * the broker's stream itself in reply. Where that fails, as across a VM or a user namespace, the
 * runner says so on standard output and the relay is used.
 */
#pragma once

#include "common/wire/message.h"

#define DOOR_NAME "door"

/* Returns a listener, bound in the directory. */
int door_open(const char *directory, struct error *err);

/* Takes one knock. Returns true if it was the sandbox's user, who now has the stream. */
bool door_answer(int door, uint64_t uid, int stream);
