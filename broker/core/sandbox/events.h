/*
 * The audit log's lines about sandboxes; docs/audit.md is their format. Those that return int come
 * before the work that they describe, which waits for them; -1 refuses it. No key, variable's value
 * or file's content is ever passed to a line.
 */
#pragma once

#include "broker/core/sandbox/sandbox.h"
#include "broker/core/workspace/workspace.h"

int audit_create(struct sandbox *sandbox, bool is_pooled, struct store_wait *wait,
		 struct error *err);
void audit_ready(const struct sandbox *sandbox);
void audit_end(struct sandbox *sandbox, const struct error *cause);

/* For one that an earlier core left with none. */
void audit_end_late(const char *id, const char *tenant, const char *cause);

/* `run` is the RUN_JOB or RUN_FILE, and `ending` the RESULT or ERROR. */
int audit_call(const struct caller *caller, struct call *call, const struct msg *run,
	       struct error *err);
/* With no room in max_audit, it is only counted in the call, since a signal is never refused. */
void audit_signal(const struct credential *sender, struct call *call, uint64_t signal);
void audit_result(const struct call *call, const struct msg *ending);

/* For "renew" and "token". */
int audit_token(const struct caller *caller, const struct sandbox *sandbox, const struct msg *mint,
		struct store_wait *wait, struct error *err);
int audit_ttl(const char *event, const struct caller *caller, const struct sandbox *sandbox,
	      uint64_t ttl_ms, struct store_wait *wait, struct error *err);
void audit_remove(const struct caller *caller, const struct sandbox *sandbox, bool only_stops);

/* Of a stopped sandbox. With no caller, its retention time has run out. */
void audit_workspace_removed(const struct caller *caller, const struct workspace *workspace);

int audit_snapshot(const struct caller *caller, const char *sandbox,
		   const struct snapshot_info *info, struct store_wait *wait, struct error *err);
void audit_snapshot_failed(const struct caller *caller, const char *sandbox, const char *id,
			   const struct error *cause);
void audit_snapshot_deleted(const struct caller *caller, const struct snapshot_info *info);

void audit_by_admin(const char *event, const struct caller *caller);
