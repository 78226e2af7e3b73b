/* Compares what a runner found with what was allowed. Engines drop limits and report success. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* Refuses the sandbox, or notes the limits that it lacks and may go without. It uses the next two.
 */
int verify_attestation(struct sandbox *sandbox, const struct attestation *found, struct error *err);

/* For all but the limits that a profile can waive. */
int verify_isolation(const struct sandbox *sandbox, const struct attestation *found,
		     struct error *err);

/* A bit for each enum limit that the sandbox has. */
uint64_t verify_limits(const struct sandbox *sandbox, const struct attestation *found);
