/* A process that takes every step of its confinement but the filter. */
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "common/wire/service.h"

__typeof__(service_confine) __real_service_confine, __wrap_service_confine;

int __wrap_service_confine(const struct confinement *confinement, struct error *err)
{
	static struct sock_filter allow_all = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	struct confinement weakened = *confinement;

	weakened.filter = &(struct sock_fprog){ 1, &allow_all };
	return __real_service_confine(&weakened, err);
}
