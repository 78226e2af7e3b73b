/* What the core does for each request, once it knows the caller. */
#pragma once

#include "broker/core/requests/request.h"

request_handler handle_auth, handle_create, handle_list, handle_remove, handle_work, handle_tools,
	handle_open, handle_wake, handle_renew, handle_mint, handle_status, handle_sweep,
	handle_ports, handle_reload, handle_restart;
