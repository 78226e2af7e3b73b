/*
 * What a policy's keys must mean together. Every policy comes in through cordon-setup, which checks
 * this, so the monitor and the core do not link it.
 */
#pragma once

#include "broker/policy/faults.h"

/* Looks up the users and groups in it. Errors start with "source:line: ", unless that is NULL. */
struct policy *policy_parse(struct slice yaml, const char *source, struct error *err);

/* For one that it has refused. It finds none if the trouble was not the policy's. */
void policy_find_faults(struct slice yaml, const char *source, struct faults *faults);

/* For one that another build has parsed. */
int policy_check(struct policy *policy, struct error *err);

/* Whether this policy may listen there. */
int policy_check_listen(const struct policy *policy, const char *text, struct error *err);
