/* What the policy says to a request. A request may tighten its profile, and is never clamped. */
#pragma once

#include "broker/policy/policy.h"
#include "common/base/image.h"

/* A sandbox that policy allows. */
struct sandbox_config {
	const struct profile *profile;
	/* The profile's, unless the client named a runtime. */
	uint64_t backend;
	char target[TARGET_MAX];
	bool is_clients_runtime;
	bool keeps_workspace, is_image_asked; /* see workspace/keeping.h */
	char image[IMAGE_NAME_MAX];           /* normalized; empty where the backend has none */
	struct limits limits, asked;
	uint64_t lifetime_ms, idle_ms;
	uint64_t ttl_ms; /* as it was asked for; or 0 */
	uint64_t waived; /* a bit for each enum limit that may go unenforced */
};

#define KEY_HASH_SIZE (64 + 1)

/* What a caller has proved: a key, or being a local user. */
struct identity {
	bool is_local;
	char key_hash[KEY_HASH_SIZE];
	uint32_t uid, gid, group;
};

static inline bool identity_is_blank(const struct identity *identity)
{
	return !identity->is_local && !*identity->key_hash;
}

/* NULL for a stranger. A uid counts for more than a group. */
const struct tenant *decide_tenant(const struct policy *policy, const struct identity *identity);

/* Whether what they started as this tenant, which may be NULL, outlasts the policy's coming. */
bool decide_work_goes_on(const struct policy *policy, const struct tenant *tenant,
			 const struct identity *identity);

/* Of a user's groups, which are not none, the one that the earliest tenant names; or else any. */
uint32_t decide_group(const struct policy *policy, struct ids groups);

int decide_sandbox(const struct policy *policy, const struct tenant *tenant,
		   const struct sandbox_request *request, struct sandbox_config *config,
		   struct error *err);

/* What a request that names nothing but the profile would be granted. */
int decide_spare(const struct profile *profile, struct sandbox_config *config, struct error *err);

/* For a sandbox of this age. Gives its new lifetime, which counts from its start like the old. */
int decide_renewal(const struct sandbox_config *config, uint64_t age_ms, uint64_t asked_ms,
		   uint64_t *lifetime_ms, struct error *err);

int decide_token(const struct policy *policy, uint64_t asked_ms, uint64_t *ttl_ms,
		 struct error *err);

/* These fill in what the request left to the profile. */
int decide_job(const struct profile *profile, struct job_request *job, struct error *err);
int decide_file(const struct profile *profile, struct file_request *file, struct error *err);
