/* A refusal costs its caller nothing, so those that can be had without end are counted. */
#pragma once

#include "broker/core/accounts/caller.h"

/* Lists the refusal or counts it. */
void audit_refusal(const struct caller *caller, const struct msg *request, const struct error *err);

/* Writes the counts. To be called once a minute. */
void audit_sum_up(void);
