/* Compares what a runner found with what was planned. Engines drop limits and report success. */
#pragma once

#include "broker/sandbox/plan.h"

/* For all but the limits that a profile can waive. */
int judge_isolation(const struct plan *plan, const struct attestation *found, struct error *err);

/* A bit for each enum gap that the sandbox has. */
uint64_t judge_gaps(const struct plan *plan, const struct attestation *found);

/* Appends why GAP_NETWORK is among them. */
void judge_explain_network(const struct plan *plan, const struct attestation *found,
			   struct error *err);
