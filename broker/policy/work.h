/* What the policy says to a job, a transfer, a renewal or a token. Only the core asks. */
#pragma once

#include "broker/policy/decide.h"

/* For a sandbox of this age. Gives its new lifetime, which counts from its start like the old. */
int decide_renewal(const struct sandbox_config *config, uint64_t age_ms, uint64_t asked_ms,
		   uint64_t *lifetime_ms, struct error *err);

int decide_token(const struct policy *policy, uint64_t asked_ms, uint64_t *ttl_ms,
		 struct error *err);

/* These fill in what the request left to the profile. */
int decide_job(const struct profile *profile, struct job_request *job, struct error *err);
int decide_file(const struct profile *profile, struct file_request *file, struct error *err);
