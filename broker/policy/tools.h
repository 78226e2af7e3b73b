/* What the policy says about where tools may run. */
#pragma once

#include "broker/policy/policy.h"
#include "common/base/text.h"

const struct language *tools_language(const struct profile *profile, const char *name,
				      struct error *err);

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
