/* One run of `cordon verify`, and its checks. */
#pragma once

#include "cli/broker.h"
#include "cli/verify/report.h"

/* Set in the environment of the server that the command starts. */
#define PLANTED_NAME "CORDON_VERIFY_SECRET"

struct verification {
	struct options *options;
	struct private_broker *broker; /* NULL on someone else's server */
	const char *engine_socket;     /* the profile's; NULL if it has none, or we cannot know */
	struct limits limits;          /* the profile's, as the flags have tightened them */
	json_t *sandbox;               /* the one that is open now, with the probe in it */
	struct limits lowered;         /* what was asked for that one; 0 where nothing was */
	struct report report;
};

/* A check adds its evidence to the report. */
typedef void check_function(struct verification *run);

/* isolation.c */
check_function check_user, check_capabilities, check_seccomp, check_root, check_network,
	check_environment;

/* host_files.c */
check_function check_engine_socket, check_host_home;

/* limits.c */
check_function check_timeout, check_memory, check_pids, check_disk;

/* supervisor.c */
check_function check_supervisor;
