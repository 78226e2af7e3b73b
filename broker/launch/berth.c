#include "broker/launch/berth.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

int berth_choose(struct berth *berth)
{
	uint64_t secret;

	if (getrandom(&secret, sizeof(secret), 0) < 0)
		return -1;
	snprintf(berth->directory, sizeof(berth->directory), "/.cordon.%016" PRIx64, secret);
	snprintf(berth->runner, sizeof(berth->runner), "%s/runner", berth->directory);
	return 0;
}
