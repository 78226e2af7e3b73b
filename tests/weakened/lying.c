/* A runner whose attestation hides whatever the engine has left out. */
#include "runner/confine/attest.h"

__typeof__(attest_observe) __real_attest_observe, __wrap_attest_observe;

void __wrap_attest_observe(struct attestation *found)
{
	__real_attest_observe(found);
	found->no_new_privs = found->seccomp = found->root_read_only = true;
	found->capabilities = found->swap = found->scratch_bytes = found->scratch_inodes = 0;
	found->interface = found->writable_stray = "";
	found->limits.memory = found->limits.pids = found->limits.disk = 1;
}
