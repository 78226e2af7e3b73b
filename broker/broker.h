/* The broker's one instance of what all its parts share. */
#pragma once

#include "broker/policy/policy.h"
#include "common/wire/link.h"

struct broker {
	struct event_base *loop;
	struct policy *policy;
	bool is_private;  /* serves one `cordon run` or `mcp`, which reports failures itself */
	bool only_sweeps; /* for `cordon gc --policy` */
	bool tries_first;
	bool is_draining; /* it takes no new work */
	bool is_stopping; /* and has ended the rest */
	bool has_stopped; /* and it is gone */
	int exit_status, failure_status;

	char server_id[ID_LENGTH + 1];
	int claims_fd; /* see launch/claim.h */
	char runner_path[PATH_MAX];
	char temporary_dir[PATH_MAX];
	char workspaces_dir[PATH_MAX]; /* empty with no state_dir */
	char cgroup_parent[PATH_MAX];  /* on cgroup v2, where the local backend may make its own */
	struct error cgroup_problem;   /* why there is none */

	struct link *supervisor; /* NULL while it restarts */
};

extern struct broker broker;

/* Takes no new work, and stops when the last job has ended, at the deadline, or if called again. */
void broker_drain(void);

int broker_refuse_as_stopping(struct error *err);

/* Ends every sandbox, and leaves the loop once they are gone. */
void broker_stop(int exit_status);

/* To be called when a sandbox has gone, or a sweep is over. */
void broker_check_stopped(void);
