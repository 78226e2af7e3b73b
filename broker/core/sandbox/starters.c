#include "broker/core/sandbox/starters.h"

#include "broker/core/sandbox/saved.h"

static bool is_same(const struct identity *a, const struct identity *b)
{
	return a->is_local == b->is_local && a->uid == b->uid && a->group == b->group &&
	       streq(a->key_hash, b->key_hash);
}

int starters_add(struct sandbox *sandbox, const struct caller *caller, uint64_t *number,
		 struct error *err)
{
	const struct identity *identity = &caller->credential.identity;
	size_t count = sandbox->starter_count, vacant = count;

	for (*number = 0; *number < count; ++*number) {
		if (is_same(&sandbox->starters[*number], identity))
			return 0;
		if (identity_is_blank(&sandbox->starters[*number]))
			vacant = *number;
	}
	if (vacant == STARTERS_MAX)
		return error_set(err, ERR_OVER_QUOTA,
				 "the sandbox has had jobs from its limit of %d keys and users",
				 STARTERS_MAX);
	if (vacant == count) {
		struct identity *more = reallocarray(sandbox->starters, count + 1, sizeof(*more));

		if (!more)
			return error_no_memory(err);
		sandbox->starters = more;
		sandbox->starter_count++;
	}
	sandbox->starters[vacant] = *identity;
	saved_update_starter(sandbox, vacant);
	saved_update(sandbox);
	*number = vacant;
	return 0;
}

void starters_follow_policy(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->starter_count; i++) {
		struct identity *starter = &sandbox->starters[i];

		if (decide_work_goes_on(core.policy, sandbox->account->tenant, starter))
			continue;
		link_send(sandbox->runner, &(struct msg){ .type = MSG_REVOKE, .job.starter = i });
		/* Not saved, so a core that dies before it is sent leaves it to the next. */
		*starter = (struct identity){ 0 };
	}
}
