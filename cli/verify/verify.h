/* The parts of `cordon verify`. */
#pragma once

#include "cli/json.h"
#include "cli/misc.h"
#include "cli/options.h"
#include "cli/probe/contract.h"

/* Set in the environment of the server that the command starts. */
#define PLANTED_NAME "CORDON_VERIFY_SECRET"

/* One run of the command. */
struct verification {
	struct options *options;
	pid_t broker;              /* 0 on a server that we did not start */
	const char *engine_socket; /* the profile's; NULL if it has none, or we cannot know */
	struct limits limits;      /* the profile's, as the flags have tightened them */
	json_t *sandbox;           /* the one that is open now, with the probe in it */
	struct limits lowered;     /* what was asked for that one; 0 where nothing was */
};

/* isolation.c, limits.c and supervisor.c have the checks, which add their evidence to the report.
 */
typedef void check_function(struct verification *run);

check_function check_listener, check_environment, check_engine_socket, check_host_home;
check_function check_timeout, check_memory, check_pids, check_disk;
check_function check_supervisor;

/* probing.c. There is never more than one sandbox, so any quota will do. */
#define AS_IT_IS ((struct limits){ 0 })

/* Makes run->sandbox one with these limits lowered and the probe in it. */
int probing_enter(struct verification *run, struct limits lowered, struct error *err);

/* `args` ends with NULL. A `timeout_ms` of 0 is the profile's. The job's result; or NULL. */
json_t *probing_exec(struct verification *run, const char **args, uint64_t timeout_ms,
		     struct error *err);
void probing_take_evidence(const json_t *result);

/* All three, for an attempt that should end by itself. Whatever goes wrong is a failure. */
void probing_try(struct verification *run, struct limits lowered, const char **args);

/* report.c. The text may come from a sandbox. */
void report_add(enum outcome outcome, const char *format, ...) PRINTF(2, 3);

/* A check passes only if something held, and nothing broke or went untried. */
void report_conclude(const char *name, bool prints);

/* The totals, or as JSON everything. `subject` is what was verified. Returns the exit status. */
int report_print_end(const json_t *subject, bool as_json);
