/*
 * The audit log's events; docs/audit.md is their format. Those that return int come before the work
 * that they describe, and -1 refuses it. No key, variable's value or file's content is ever passed
 * to a line.
 */
#pragma once

#include "broker/sandbox/sandbox.h"

/* events.c */
int audit_create(const struct caller *caller, const struct sandbox *sandbox, struct error *err);
void audit_ready(const struct sandbox *sandbox, uint64_t unenforced);
void audit_end(const struct sandbox *sandbox, const struct error *cause);

/* `order` is the RUN_JOB or RUN_FILE, and `ending` the RESULT or ERROR. */
int audit_call(const struct caller *caller, const struct sandbox *sandbox, uint64_t number,
	       const struct msg *order, struct error *err);
void audit_result(const struct sandbox *sandbox, const struct call *call, const struct msg *ending);

/* For "renew" and "token". */
int audit_grant(const char *event, const struct caller *caller, const struct sandbox *sandbox,
		uint64_t ttl_ms, struct error *err);
void audit_remove(const struct caller *caller, const struct sandbox *sandbox);

void audit_gc(const struct caller *caller);
void audit_server(const char *action);
void audit_swept(const char *thing);

/* refusals.c. Lists the refusal or counts it. */
void audit_refusal(const struct caller *caller, const struct msg *request, const struct error *err);

/* Writes the counts. To be called once a minute, and at the end. */
void audit_sum_up(void);
