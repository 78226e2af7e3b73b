/* What the core does for each request, once it knows the caller. */
#pragma once

#include "broker/core/requests/request.h"

int require_admin(const struct caller *caller, struct error *err);

/* snapshots.c */
request_handler handle_take_snapshot, handle_list_snapshots, handle_delete_snapshot, handle_fork;

request_handler handle_auth, handle_create, handle_list, handle_remove, handle_work, handle_tools,
	handle_open, handle_wake, handle_renew, handle_mint, handle_status, handle_sweep,
	handle_ports, handle_reload, handle_restart;
