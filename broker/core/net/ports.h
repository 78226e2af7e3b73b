/* A sandbox's ports, published on the host's 127.0.0.1. The monitor binds them. */
#pragma once

#include "broker/core/net/tunnels.h"

/* Takes PORTS. The one that there already is will do. Unless it fails, it answers the client. */
int ports_publish(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
		  struct waiter *client, struct error *err);

/* Takes a PUBLISHED from before this core, and its socket. */
void ports_restore(struct sandbox *sandbox, const struct msg *published, int fd);
void ports_audit_restored(const struct sandbox *sandbox);

/* Answers with a PORT for each. */
void ports_list(const struct sandbox *sandbox, struct waiter *client);
int ports_withdraw(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
		   struct error *err);

/* After a reload: withdraws the ports, and cuts the connections, that it would not allow. */
void ports_follow_policy(struct sandbox *sandbox);

void ports_free(struct sandbox *sandbox);
