/*
 * The audit log's events; docs/audit.md is their format. Those that return int come before the work
 * that they describe, and -1 refuses it. No key, variable's value or file's content is ever passed
 * to a line.
 */
#pragma once

#include "broker/sandbox/sandbox.h"

/* server.c. A server that never opens the log keeps none. */
int audit_open(const char *state_dir, struct error *err);
void audit_close(void);
void audit_server(const char *action);
void audit_swept(const char *thing);

/* events.c */
int audit_create(const struct caller *caller, const struct sandbox *sandbox, struct error *err);
void audit_ready(const struct sandbox *sandbox, uint64_t unenforced);
void audit_end(const struct sandbox *sandbox, const struct error *cause);

/* `order` is the RUN_JOB or RUN_FILE, and `ending` the RESULT or ERROR. */
int audit_call(const struct caller *caller, const struct sandbox *sandbox, const struct call *call,
	       const struct msg *order, struct error *err);
/* With no room in max_audit, it is only counted in the call, since a signal is never refused. */
void audit_signal(const struct credential *sender, const struct sandbox *sandbox, struct call *call,
		  uint64_t signal);
void audit_result(const struct sandbox *sandbox, const struct call *call, const struct msg *ending);

/* For "renew" and "token". */
int audit_grant(const char *event, const struct caller *caller, const struct sandbox *sandbox,
		uint64_t ttl_ms, struct error *err);
void audit_stop(const struct caller *caller, const struct sandbox *sandbox);
void audit_remove(const struct caller *caller, const struct sandbox *sandbox);

/* Of a stopped sandbox. With no caller, its retention time has run out. */
void audit_workspace_removed(const struct caller *caller, const struct workspace *workspace);

void audit_gc(const struct caller *caller);

/* network.c */
struct port;

/* Whether the sandbox's share of max_audit has room for the lines of one more connection. */
int audit_check_egress(const struct sandbox *sandbox, struct error *err);
/* Counts a connection that was turned away for want of that room. */
void audit_egress_over_quota(const struct sandbox *sandbox);
/* A name can itself carry data, so it has a line before the resolver has the name. */
int audit_lookup(const struct sandbox *sandbox, const struct destination *destination,
		 struct error *err);
/* `addresses` are those that may be tried; none if the upstream proxy is to choose. */
int audit_egress(const struct sandbox *sandbox, const struct destination *destination,
		 const struct ip *addresses, size_t count, struct error *err);
void audit_egress_unresolved(const struct sandbox *sandbox, const struct destination *destination);
/* `special` may be NULL. */
void audit_egress_refused(const struct sandbox *sandbox, const struct destination *destination,
			  const struct ip *special);
/* `caller` is NULL for a reload. */
int audit_port(const char *event, const struct caller *caller, const struct port *port,
	       struct error *err);

/* refusals.c. Lists the refusal or counts it. */
void audit_refusal(const struct caller *caller, const struct msg *request, const struct error *err);

/* Writes the counts. To be called once a minute. */
void audit_sum_up(void);
