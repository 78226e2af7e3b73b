/* Makes a policy from its text, and passes it from one process to another. */
#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

extern const struct key policy_keys[], host_keys[];

/* The steps of policy_read(). The reader has the policy's arena. */
void policy_init(struct policy *policy);
void policy_fill(struct policy *policy, struct reader *reader, const struct node *document);

/* Reads each key, short of what check.h adds. See struct reader for the arguments. */
struct policy *policy_read(struct slice yaml, const char *source, struct slice *known_ids,
			   struct error *err);

/* Whoever runs their own server has chosen its policy, so keys would guard nothing. */
int policy_make_private(struct policy *policy, struct error *err);

/* Gives it its generation and its tenants their ids. The first policy follows one that is zero. */
void policy_follow(struct policy *policy, const struct policy *last);

/* Returns a journal, from which the same policy comes back with no call that could block. */
int policy_save(const struct policy *policy, struct error *err);
struct policy *policy_restore(int journal, struct error *err);
