/* Builds seccomp filters from the lists in policy/seccomp/. */
#pragma once

#include <seccomp.h>

#include "common/base/error.h"

/* A failure is remembered and reported by filter_export(), so rules need no checks of their own. */
struct filter {
	scmp_filter_ctx context;
	int failure;
};

/* The kernel reads an int argument's low half only, so a rule must not compare the high half. */
#define ARG_INT_IS(index, value) SCMP_CMP((index), SCMP_CMP_MASKED_EQ, UINT32_MAX, (value))
#define ARG_HAS(index, bits) SCMP_CMP((index), SCMP_CMP_MASKED_EQ, (bits), (bits))
#define ARG_LACKS(index, bits) SCMP_CMP((index), SCMP_CMP_MASKED_EQ, (bits), 0)

#define filter_rule(filter, action, call, ...)                                                     \
	filter_add((filter), (action), SCMP_SYS(call),                                             \
		   (const struct scmp_arg_cmp[]){ __VA_ARGS__ },                                   \
		   COUNT(((const struct scmp_arg_cmp[]){ __VA_ARGS__ })))

void filter_init(struct filter *filter, uint32_t default_action);
void filter_add(struct filter *filter, uint32_t action, int call, const struct scmp_arg_cmp *tests,
		unsigned test_count);

/* `names` ends with NULL. Calls that this architecture or libseccomp lacks keep the default. */
void filter_add_list(struct filter *filter, uint32_t action, const char *const *names);

/* Writes the BPF program to a descriptor, to be loaded later without libseccomp, and frees it. */
int filter_export(struct filter *filter, int fd, struct error *err);
