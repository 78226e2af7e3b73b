/* The checks of `cordon verify` that need more than one run of the probe with no arguments. */
#pragma once

#include "cli/verify/probing.h"

/* Set in the environment of the server that the command starts. */
#define PLANTED_NAME "CORDON_VERIFY_SECRET"

/* A check adds its evidence to the report. */
typedef void check_function(struct verification *run);

/* isolation.c */
check_function check_listener, check_environment, check_engine_socket, check_host_home;

/* limits.c */
check_function check_timeout, check_memory, check_pids, check_disk;

/* supervisor.c */
check_function check_supervisor;
