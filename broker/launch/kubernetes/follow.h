/* Following a pod by its status: until it runs, and after its stream has ended. */
#pragma once

#include "broker/launch/launcher.h"

/* Returns the pod once it runs, or NULL. */
json_t *follow_start(const struct launch *launch, struct error *err);

/* `tail` is what came on the stream's standard error. */
void follow_end(const struct launch *launch, struct stderr_tail *tail, struct error *cause);

bool pod_is_ready(const json_t *pod);

/* The digest of the sandbox's image. It borrows from the pod. */
const char *pod_image_id(const json_t *pod);
