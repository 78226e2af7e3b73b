/* Following a pod that has been made: until it runs, and after its stream has ended. */
#pragma once

#include "broker/launch/launcher.h"

/* Returns the pod once it runs, or NULL. */
json_t *follow_start(const struct launch *launch, struct error *err);

/* `tail` is what came on the stream's standard error. */
void follow_end(const struct launch *launch, struct stderr_tail *tail, struct error *cause);
