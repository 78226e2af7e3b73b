/* What a pod's status says: of how far it has come, and of why it has ended. */
#pragma once

#include "broker/launch/launcher.h"

#define POD_WAS_DELETED "the sandbox's pod was deleted"

enum pod_stage {
	POD_UNSCHEDULED,
	POD_STARTING,
	POD_RUNNING,
	POD_FAILED
};

/* Before it runs, `note` says what it is waiting for, or why it never will. */
enum pod_stage status_of_start(const json_t *pod, struct error *note);

/* False if the status does not show an end yet. */
bool status_of_end(const json_t *pod, const struct launch *launch, struct error *cause);

bool status_is_ready(const json_t *pod);

/* The digest of the sandbox's image. It borrows from the pod. */
const char *status_image_id(const json_t *pod);
