/* Not by libcap, whose sets take a call and an allocation for each member. */
#include "common/base/capabilities.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

static int set(uint64_t effective, uint64_t permitted, uint64_t inheritable)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	const struct __user_cap_data_struct halves[] = {
		{ (uint32_t)effective, (uint32_t)permitted, (uint32_t)inheritable },
		{ (uint32_t)(effective >> 32), (uint32_t)(permitted >> 32),
		  (uint32_t)(inheritable >> 32) },
	};

	return (int)syscall(SYS_capset, &header, halves);
}

int capabilities_keep(uint64_t kept)
{
	return set(kept, kept, 0);
}

int capabilities_use(uint64_t used, uint64_t kept)
{
	return set(used, kept, 0);
}

/* At an exec, root gets its bounding and inheritable sets. Only the first limits the second. */
int capabilities_hand_on(uint64_t bounding, uint64_t own)
{
	uint64_t both = bounding | own;

	if (set(both | CAPABILITY(SETPCAP), both | CAPABILITY(SETPCAP), own) < 0)
		return -1;
	for (unsigned long cap = 0; cap < 64; cap++)
		if (!(bounding >> cap & 1) && prctl(PR_CAPBSET_DROP, cap) < 0)
			return errno == EINVAL ? set(both, both, own) : -1;
	return set(both, both, own);
}

uint64_t capabilities_in_reach(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct halves[2];

	if (syscall(SYS_capget, &header, halves) < 0)
		return UNLIMITED - 1;

	uint64_t found = (uint64_t)halves[1].permitted << 32 | halves[0].permitted;

	for (int cap = 0, is_bound; (is_bound = prctl(PR_CAPBSET_READ, cap)) >= 0; cap++)
		found |= (uint64_t)is_bound << cap;
	return found;
}
