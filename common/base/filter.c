#include "common/base/filter.h"

void filter_init(struct filter *filter, uint32_t default_action)
{
	filter->context = seccomp_init(default_action);
	filter->failure = -ENOMEM;
	/* Another architecture's calls have other numbers, and so would pass unfiltered. */
	if (filter->context)
		filter->failure = seccomp_attr_set(filter->context, SCMP_FLTATR_ACT_BADARCH,
						   SCMP_ACT_KILL_PROCESS);
}

void filter_add(struct filter *filter, uint32_t action, int call, const struct scmp_arg_cmp *tests,
		unsigned test_count)
{
	if (!filter->failure)
		filter->failure =
			seccomp_rule_add_array(filter->context, action, call, test_count, tests);
}

void filter_add_list(struct filter *filter, uint32_t action, const char *const *names)
{
	for (; *names; names++) {
		int call = seccomp_syscall_resolve_name(*names);

		if (call >= 0)
			filter_add(filter, action, call, NULL, 0);
	}
}

int filter_export(struct filter *filter, int fd, struct error *err)
{
	if (!filter->failure)
		filter->failure = seccomp_export_bpf(filter->context, fd);
	seccomp_release(filter->context);
	errno = -filter->failure;
	return filter->failure ? error_sys(err, "set up the seccomp filter") : 0;
}
