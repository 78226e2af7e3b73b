/* What the policy says to a request. A request may tighten its profile, and is never clamped. */
#pragma once

#include "broker/policy/policy.h"
#include "common/base/image.h"
#include "common/base/units.h"

/* A sandbox that policy allows. */
struct sandbox_config {
	const struct profile *profile;
	/* The profile's, unless the client named a runtime. */
	uint64_t backend;
	char target[TARGET_MAX];
	bool is_clients_runtime;
	bool keeps_workspace, is_image_asked, is_removed_at_expiry;
	char image[IMAGE_NAME_MAX]; /* normalized; empty where the backend has none */
	struct limits limits, asked;
	uint64_t lifetime_ms, max_lifetime_ms, idle_ms;
	bool has_udp;    /* its jobs may use it */
	uint64_t ttl_ms; /* as it was asked for; or 0 */
	uint64_t waived; /* a bit for each enum limit that may go unenforced */
};

static inline bool identity_is_blank(const struct identity *identity)
{
	return !identity->is_local && !*identity->key_hash;
}

/* In constant time. */
bool keys_contain(struct strings keys, const char hash[static KEY_HASH_SIZE]);

/* NULL for someone unknown. A uid counts for more than a group. */
const struct tenant *decide_tenant(const struct policy *policy, const struct identity *identity);

/* Whether what they started as this tenant, which may be NULL, outlasts the policy's coming. */
bool decide_work_goes_on(const struct policy *policy, const struct tenant *tenant,
			 const struct identity *identity);

/* Of a user's groups, which are not none, the one that the earliest tenant names; or else any. */
uint32_t decide_group(const struct policy *policy, struct ids groups);

int decide_sandbox(const struct policy *policy, const struct tenant *tenant,
		   const struct sandbox_request *request, struct sandbox_config *config,
		   struct error *err);

/* `profile` is the sandbox's. */
int decide_attributes(const struct profile *profile, const struct attributes *attributes,
		      struct error *err);

/* What a request that names nothing but the profile would be granted. */
int decide_spare(const struct profile *profile, struct sandbox_config *config, struct error *err);

/* All that the profile allows, less an image and limits. */
struct sandbox_config config_of(const struct profile *profile);
/* Adds those. An image that it has already is a language's, which needs no place in `images`. */
int decide_contents(const struct profile *profile, const char *image, const struct limits *asked,
		    struct sandbox_config *config, struct error *err);

bool tools_allow_runtime(const struct tenant *tenant, struct runtime runtime);

/* Where a client wants its tools to run. */
struct target {
	char name[NAME_MAX_LENGTH + 1]; /* the sandbox's, or its id */
	const struct profile *profile;  /* for making it */
	struct runtime runtime;         /* `target` is NULL unless the client named one */
};

/* `name` and `runtime` are the client's words, and may be empty. */
int tools_decide_target(const struct policy *policy, const struct tenant *tenant, const char *name,
			const char *runtime, struct target *target, struct error *err);
/* The part of that which fills in `runtime`, given `profile`. */
int decide_target_runtime(const struct tenant *tenant, const char *text, struct target *target,
			  struct error *err);

/* A runtime that the client named gets the profile's rules for jobs. */
void decide_runtime(const struct profile *profile, struct runtime runtime,
		    struct sandbox_config *config);

/* Gives it a kept workspace, if its profile can have one. */
int decide_keeping(struct sandbox_config *config, const char *name, struct error *err);

/* Its lifetimes are the profile's, since they are not the monitor's to keep. */
int decide_start(const struct policy *policy, const struct start *start,
		 struct sandbox_config *config, struct error *err);

/* Whether {user} can stand for them. */
int decide_person(const struct profile *profile, const struct person *person, struct error *err);

/* For a sandbox of this age. Gives its new lifetime, which counts from its start like the old. */
int decide_renewal(const struct sandbox_config *config, uint64_t age_ms, uint64_t asked_ms,
		   uint64_t *lifetime_ms, struct error *err);

int decide_preview(const struct profile *profile, uint64_t asked_ms, uint64_t *ttl_ms,
		   struct error *err);
int decide_token(const struct policy *policy, uint64_t asked_ms, uint64_t *ttl_ms,
		 struct error *err);

/* Whether its sandboxes may be taken snapshots of, and start from one. */
int decide_snapshots(const struct profile *profile, struct error *err);

/* These fill in what the request left to the profile. */
int decide_job(const struct profile *profile, struct job_request *job, struct error *err);
int decide_file(const struct profile *profile, struct file_request *file, struct error *err);

struct bounds {
	const char *field;
	enum unit unit;
	uint64_t min, max;
};

/* Leaves *value alone if nothing was asked. */
int decide_tighten(uint64_t *value, uint64_t asked, struct bounds bounds, struct error *err);

/* What one sandbox holds of a held counter. */
uint64_t config_need(uint64_t backend, const struct limits *limits, size_t counter);

/* Whether its snapshots are layers. Only root can mount one so that a job can rename its folders.
 */
static inline bool config_takes_layers(const struct policy *loaded,
				       const struct sandbox_config *config)
{
	return config->backend == BACKEND_LOCAL && loaded->saved.server_uid == 0;
}

/* The engine's runtime, which binds an image that a client names too. Empty for the default. */
static inline const char *config_runtime(const struct sandbox_config *config)
{
	return backend_has_runtimes(config->backend) ? config->profile->runtime ?: "" : "";
}
