#include "common/wire/loop.h"

#include <signal.h>
#include <sys/time.h>

#define INTERRUPT_US 10000

struct event_base *loop;

static volatile sig_atomic_t wants_interrupts, has_interrupts;

static void on_interrupt(int number UNUSED)
{
	if (!wants_interrupts)
		has_interrupts = setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL) < 0;
}

void loop_interrupt_closes(void)
{
	const struct timeval interval = { .tv_usec = INTERRUPT_US };

	wants_interrupts = true;
	if (!has_interrupts)
		has_interrupts = setitimer(ITIMER_REAL, &(struct itimerval){ interval, interval },
					   NULL) == 0;
}

int loop_init(struct error *err)
{
	const struct sigaction action = { .sa_handler = on_interrupt, .sa_flags = SA_RESTART };

	/* The timer may be running from before an exec, and stops at its next signal. */
	if (sigaction(SIGALRM, &action, NULL) < 0 || !(loop = event_base_new()))
		return error_no_memory(err);
	return 0;
}

int loop_run(bool (*is_done)(void), struct error *err)
{
	/* A turn begins by forgetting any break, such as one from before the first. */
	while (!is_done() && !event_base_got_break(loop)) {
		int result = event_base_loop(loop, EVLOOP_ONCE);

		wants_interrupts = false;
		if (result < 0)
			return error_sys(err, "wait for events");
	}
	return event_base_got_break(loop) ? error_no_memory(err) : 0;
}

void timer_set(struct event *timer, uint64_t delay_ms)
{
	struct timeval delay = { (time_t)(delay_ms / 1000), (suseconds_t)(delay_ms % 1000 * 1000) };

	if (delay_ms >= UNLIMITED / 2)
		event_del(timer);
	else if (event_add(timer, &delay) < 0)
		event_base_loopbreak(loop);
}

struct event *event_watch(int fd, event_callback_fn callback, void *context)
{
	struct event *event = event_new(loop, fd, EV_READ | EV_PERSIST, callback, context);

	if (event && event_add(event, NULL) == 0)
		return event;
	event_release(event);
	return NULL;
}

void event_release(struct event *event)
{
	if (event)
		event_free(event);
}
