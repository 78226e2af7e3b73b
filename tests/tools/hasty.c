/* A broker that replaces a short-lived supervisor at once, where the product waits a second. */
#include "common/wire/link.h"

__typeof__(timer_set) __real_timer_set, __wrap_timer_set;

void __wrap_timer_set(struct event *timer, uint64_t delay_ms)
{
	__real_timer_set(timer, delay_ms == SECOND_MS ? 1 : delay_ms);
}
