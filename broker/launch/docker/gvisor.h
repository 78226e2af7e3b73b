/* Under gVisor the runner sees gVisor's kernel, so the limits on that are attested from outside. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

/* For the host's cgroup. gVisor needs several threads for each of a sandbox's, and its own. */
static inline uint64_t gvisor_host_pids(uint64_t pids)
{
	return MIN(8 * pids + 256, 1 << 22);
}

/*
 * Takes the engine's description of a running container. Fails if its process belies the runtime's
 * name. For gVisor, it sets a bit for each enum limit that its cgroup has.
 */
int gvisor_attest(const struct launch *launch, const json_t *container, uint64_t *unenforced,
		  struct error *err);
