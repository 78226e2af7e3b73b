/* libevent allocates only as its heap of timers grows, which a small server never makes it do. */
#include "common/wire/link.h"
#include "tests/unit/unit.h"

static void *refuse(void *memory UNUSED, size_t size UNUSED)
{
	return NULL;
}

static void on_time(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
}

static void on_start(evutil_socket_t fd UNUSED, short what UNUSED, void *timer)
{
	timer_set(timer, 0);
}

START_TEST(a_timer_that_cannot_be_set_breaks_the_loop)
{
	ck_assert_int_eq(loop_init(&(struct error){ 0 }), 0);

	struct event *timer = evtimer_new(loop, on_time, NULL);
	struct event *start = evtimer_new(loop, on_start, timer);

	event_set_mem_functions(NULL, refuse, NULL);
	event_active(start, EV_TIMEOUT, 0);
	event_base_dispatch(loop);
	ck_assert(event_base_got_break(loop));

	event_set_mem_functions(NULL, NULL, NULL);
	event_active(start, EV_TIMEOUT, 0);
	event_base_dispatch(loop);
	ck_assert(!event_base_got_break(loop));

	event_free(start);
	event_free(timer);
	event_base_free(loop);
}
END_TEST

static bool is_never_done(void)
{
	return false;
}

START_TEST(it_does_so_before_the_first_turn_too)
{
	struct error err;

	ck_assert_int_eq(loop_init(&err), 0);

	struct event *timer = evtimer_new(loop, on_time, NULL);

	event_set_mem_functions(NULL, refuse, NULL);
	timer_set(timer, 0);
	event_set_mem_functions(NULL, NULL, NULL);
	ck_assert_int_eq(loop_run(is_never_done, &err), -1);

	event_free(timer);
	event_base_free(loop);
}
END_TEST

SUITE(a_timer_that_cannot_be_set_breaks_the_loop, it_does_so_before_the_first_turn_too)
