/* Sets of capabilities, with a bit for each. The functions return -1 with errno set. */
#pragma once

#include <linux/capability.h>

#include "common/base/util.h"

#define CAPABILITY(name) (UINT64_C(1) << CAP_##name)

/* With a writable root: what it takes to install packages, and to run a service as its own user. */
#define JOBS_CAPABILITIES                                                                          \
	(CAPABILITY(CHOWN) | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(FOWNER) | CAPABILITY(FSETID) |  \
	 CAPABILITY(KILL) | CAPABILITY(SETGID) | CAPABILITY(SETUID) |                              \
	 CAPABILITY(NET_BIND_SERVICE))

/* The runner there also reads the markers of other users' processes. */
#define RUNNERS_OWN_CAPABILITIES CAPABILITY(SYS_RESOURCE)

/* Keeps these and no others. */
int capabilities_keep(uint64_t kept);

/* The same, but only `used` have any effect. */
int capabilities_use(uint64_t used, uint64_t kept);

/* For root just before an exec: the program gets both sets, and can pass on only the first. */
int capabilities_hand_on(uint64_t bounding, uint64_t own);

/* Those that we hold or could gain. */
uint64_t capabilities_in_reach(void);
