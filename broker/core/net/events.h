/* The audit log's lines about the network. */
#pragma once

#include "broker/core/net/tunnels.h"

/* Whether the sandbox's share of max_audit has room for the lines of one more connection. */
int audit_check_egress(const struct sandbox *sandbox, struct error *err);

/* Counts a connection that was turned away for want of that room. */
void audit_egress_over_quota(const struct sandbox *sandbox);

/* A name can itself carry data, so it has a line before the resolver has the name. */
int audit_lookup(const struct end *end, struct store_wait *wait, struct error *err);

/* `addresses` are those that may be tried; none if the upstream proxy is to choose. */
int audit_egress(const struct end *end, const struct ip *addresses, size_t count,
		 struct store_wait *wait, struct error *err);
void audit_egress_unresolved(const struct end *end);

/* `special` may be NULL. */
void audit_egress_refused(const struct end *end, const struct ip *special);

/* `asker` is NULL for a reload. With a wait, the line comes ahead of its work. */
int audit_port(const char *event, const struct port *port, const struct credential *asker,
	       struct store_wait *wait, struct error *err);
