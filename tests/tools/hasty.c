/* A monitor that replaces a short-lived child at once, where the product pauses. */
#include "common/wire/loop.h"

__typeof__(timer_set) __real_timer_set, __wrap_timer_set;

void __wrap_timer_set(struct event *timer, uint64_t delay_ms)
{
	__real_timer_set(timer, delay_ms <= SECOND_MS ? MIN(delay_ms, 1) : delay_ms);
}
