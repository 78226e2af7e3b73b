/* Compares what a runner found with what was planned. Engines drop limits and report success. */
#pragma once

#include "broker/sandbox/plan.h"

/* For all but the limits that a profile can waive. */
int verify_isolation(const struct plan *plan, const struct attestation *found, struct error *err);

/* A bit for each enum limit that the sandbox has. */
uint64_t verify_limits(const struct plan *plan, const struct attestation *found);

/* Appends why LIMIT_NETWORK is among them. */
void verify_explain_network(const struct plan *plan, const struct attestation *found,
			    struct error *err);
