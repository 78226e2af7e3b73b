/* What else the runner's executable can be in a cluster. `args` ends with NULL. */
#pragma once

#include "common/base/error.h"
#include "common/wire/pod.h"

typedef int pod_role(char **args, struct error *err);

/* A pod's first container. Takes a fingerprint, and "new" or "used". */
pod_role deliver_run;

/* The sidecar's first process. Takes how many milliseconds the runner may take to start. */
pod_role sidecar_run;

/* The sidecar's exec. Takes the canary's address, or "". */
pod_role relay_run;

/* A canary pod, which takes the address to listen on; and its exec, which probes another's. */
pod_role canary_run, canary_probe_run;

/* Probes the canary pod at this address, by TCP and by UDP. */
enum probe_result canary_probe(const char *text);
