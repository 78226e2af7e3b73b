/* A policy's text. The examples in policy/ are seeds too, and keep up with the keys. */
#include "broker/policy/check.h"
#include "common/base/text.h"
#include "common/wire/scratch.h"
#include "tests/fuzz/fuzz.h"

static void check_profile(const struct policy *policy, const struct profile *profile)
{
	struct limits limits = profile->limits;
	struct error err;

	must(text_is_name(profile->name) && policy_profile(policy, profile->name) == profile);
	must(scratch_fit(&limits, &err) == 0 && scratch_total_bytes(&limits) < limits.memory);
	must(profile->seccomp != SECCOMP_NONE || backend_is_attached(profile->backend));
}

static void check_refusal(const struct error *err, struct slice yaml)
{
	const char *place = after_prefix(err->message, "policy:");
	char *reason;

	must(err->code == ERR_INVALID && place);

	size_t line = strtoul(place, &reason, 10);

	/* libyaml ends a last line that has no ending, and may blame the one after it. */
	must(line >= 1 && line <= yaml.size + 2);
	must(after_prefix(reason, ": ") && reason[2]);
}

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	struct error err;
	struct policy *policy = policy_parse(input, "policy", &err);

	if (!policy) {
		struct faults faults = { 0 };

		check_refusal(&err, input);
		policy_find_faults(input, "policy", &faults);
		must(faults.count > 0);
		arena_done(&faults.arena);
		return;
	}
	must(policy->profile_count > 0);
	for (size_t i = 0; i < policy->profile_count; i++)
		check_profile(policy, &policy->profiles[i]);
	policy_release(policy);
}
