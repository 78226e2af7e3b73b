/* Where a sandbox's life meets its kept workspace's. Each does nothing for a sandbox with none. */
#pragma once

#include "broker/core/sandbox/sandbox.h"
#include "broker/core/workspace/workspace.h"

/* As decide_sandbox(). For a stopped sandbox, it fills in what the request leaves out. */
int keeping_decide(const struct caller *caller, struct sandbox_request *request,
		   struct sandbox_config *config, struct error *err);

/* Gives a new sandbox its name's workspace, and that one's id; or else a new workspace. */
int keeping_begin(struct sandbox *sandbox, const struct caller *caller, struct error *err);

int keeping_before_launch(struct sandbox *sandbox, struct error *err);
void keeping_on_ready(const struct sandbox *sandbox);

/* Removes the workspace too, if that was asked for. */
void keeping_on_expiry(struct sandbox *sandbox);

/* The workspace is stopped from here on; or removed, if no sandbox was ever ready on it. */
void keeping_end(struct sandbox *sandbox);

/* For one that the store has marked as removed. Without a caller, its retention has run out. */
void keeping_note_removed(struct workspace *workspace, const struct caller *caller);
