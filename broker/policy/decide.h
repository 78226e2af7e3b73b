/* What the policy says to a request. A request may tighten its profile, and is never clamped. */
#pragma once

#include "broker/policy/image.h"
#include "broker/policy/policy.h"

/* A sandbox that policy allows. */
struct grant {
	const struct profile *profile;
	/* The profile's, unless the client named a runtime. */
	uint64_t backend;
	char target[TARGET_MAX];
	bool is_clients_runtime;
	char image[IMAGE_NAME_MAX]; /* normalized; empty where the backend has none */
	struct limits limits, asked;
	uint64_t lifetime_ms, idle_ms;
	uint64_t waived; /* a bit for each enum gap that may go unenforced */
};

const struct tenant *decide_tenant(const struct policy *policy, const char *key, struct error *err);

int decide_sandbox(const struct policy *policy, const struct tenant *tenant,
		   const struct sandbox_request *request, struct grant *grant, struct error *err);

/* These fill in what the request left to the profile. */
int decide_job(const struct profile *profile, struct job_request *job, struct error *err);
int decide_file(const struct profile *profile, struct file_request *file, struct error *err);
