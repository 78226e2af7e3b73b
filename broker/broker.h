/* The broker's one instance of what all its parts share. */
#pragma once

#include "broker/policy/policy.h"
#include "common/wire/link.h"

#define ID_LENGTH 16

struct broker {
	struct event_base *loop;
	struct policy policy;
	bool is_private; /* serves one `cordon run` or `mcp`, which reports failures itself */
	bool tries_first, is_stopping;
	int exit_status, failure_status;

	char server_id[ID_LENGTH + 1];
	char runner_path[PATH_MAX];
	char temporary_dir[PATH_MAX];
	char cgroup_parent[PATH_MAX]; /* on cgroup v2, where the local backend may make its own */
	struct error cgroup_problem;  /* why there is none */

	struct link *supervisor; /* NULL while it restarts */
};

extern struct broker broker;

/* Ends every sandbox, and leaves the loop once they are gone. */
void broker_stop(int exit_status);

/* To be called when a sandbox has gone. */
void broker_check_stopped(void);
