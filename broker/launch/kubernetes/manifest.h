/* What is asked of the cluster for one sandbox. */
#pragma once

#include "broker/launch/launcher.h"

#define CONTAINER_SANDBOX "sandbox"
#define CONTAINER_RELAY "relay"

/* NULL if memory runs out. */
json_t *manifest_for_pod(const struct launch *launch, bool is_workspace_used);

/* Admission can change a pod in ways that the runner would not see, as by adding a container. */
int manifest_check_admitted(const json_t *asked, const json_t *admitted, struct error *err);
