/*
 * How the containers of a pod meet: at sockets in the network that they share. Each socket accepts
 * one connection, before there is any job, and is then closed.
 */
#pragma once

#include "common/base/error.h"

#define HANDOFF_STREAM "cordon-stream"
#define HANDOFF_SIDECAR "cordon-sidecar"

/* These return a socket, or -1 with errno set. */
int handoff_listen(const char *name);
int handoff_connect(const char *name, uint64_t timeout_ms);

/* Closes the listener. No read from the connection waits for longer than POD_TIMEOUT_MS. */
int handoff_accept(int *listening, uint64_t deadline_ms);
