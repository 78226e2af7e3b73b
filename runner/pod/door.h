/*
 * How the containers of a pod meet: at sockets in the network that they share. Each door lets in
 * one visitor, before there is any job, and is then gone.
 */
#pragma once

#include "common/base/error.h"

#define DOOR_OF_STREAM "cordon-stream"
#define DOOR_OF_LEASH "cordon-leash"

/* These return a socket, or -1 with errno set. */
int door_listen(const char *name);
int door_visit(const char *name, uint64_t timeout_ms);

/* Closes the door. No read from the visitor waits for longer than POD_TIMEOUT_MS. */
int door_admit(int *door, uint64_t deadline_ms);
