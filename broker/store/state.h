/*
 * audit.state: what the next start must add to the log, however this server ends. It is overwritten
 * in place, which needs no room on a full disk. docs/audit.md has its format.
 */
#pragma once

#include "common/base/error.h"

struct audit_state {
	uint64_t lost_lines; /* that no `lost` line has counted yet */
	bool is_closed;      /* the server has stopped, and the log lacks nothing else */
};

/* Returns the file's descriptor, which stays open. `last` is what the last server left. */
int audit_state_open(const char *state_dir, struct audit_state *last, struct error *err);

/* Once, before the next two: the sandboxes that have no `end` line. */
void audit_state_list_sandboxes(void (*take)(const char *id, const char *tenant));

/* A failure is not reported: the file then says "not closed", so the next start marks a gap. */
void audit_state_save(struct audit_state state);
void audit_state_add_sandbox(const char *id, const char *tenant);
void audit_state_remove_sandbox(const char *id);
