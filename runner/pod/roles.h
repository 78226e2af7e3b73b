/* What else the runner's executable can be in a cluster. `args` ends with NULL. */
#pragma once

#include "common/base/error.h"
#include "common/wire/pod.h"

typedef int pod_role(char **args, struct error *err);

/* A pod's first container. Takes a fingerprint, and "new" or "used". */
pod_role deliver_run;

/* The sidecar's first process. Takes how many milliseconds the runner may take to start. */
pod_role sidecar_run;

/* The sidecar's exec. Takes the witness's address, or "". */
pod_role relay_run;

/* A witness, which takes the address to listen on; and its exec, which calls another's. */
pod_role witness_run, caller_run;

/* Calls the witness at this address, by TCP and by UDP. */
enum probe_result witness_call(const char *text);
