/*
 * Finds all that is wrong with a policy, for cordon-setup alone. The reader, which the monitor
 * links, stops at its first fault. So the key at fault is left out, and the rest is read again.
 */
#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

#define FAULTS_MAX 100

/* In the order in which they were found. */
struct faults {
	struct fault {
		size_t line;
		const char *message;
	} items[FAULTS_MAX];
	size_t count;
	struct arena arena;
};

/* Looks at a policy whose keys have each been read. It goes on past a fault. */
typedef void policy_checker(struct reader *reader, const struct policy *policy);

void faults_find(struct faults *faults, struct slice yaml, const char *source,
		 policy_checker *check);
