#include "supervisor/http/workers.h"

#include <pthread.h>
#include <semaphore.h>

#include "common/wire/loop.h"
#include "supervisor/http/share.h"

/* Past eight threads, malloc would count the CPUs by a call that the filter forbids. */
#define WORKERS 4
#define STACK_SIZE MIB

/*
 * Large tasks leave a worker free for the others, and a tenant has one of each kind running. That
 * also bounds the memory that tasks use beyond what their tenants are charged for.
 */
#define LARGE_MIN MIB
#define LARGE_MAX (WORKERS - 1)

static struct worker {
	sem_t turn;
	struct task *task; /* NULL while it is free */
} workers[WORKERS];

static TAILQ_HEAD(, task) waiting = TAILQ_HEAD_INITIALIZER(waiting);

/* A worker that is done posts `reported`, as a memory barrier, then writes its number here. */
static sem_t reported;
static int reports[2];

static void *work(void *context)
{
	struct worker *worker = context;
	uint8_t number = (uint8_t)(worker - workers);

	sem_post(&reported);
	for (;;) {
		if (sem_wait(&worker->turn) < 0)
			continue;

		uint64_t start_us = share_thread_us();

		worker->task->run(worker->task->exchange);
		worker->task->spent_us = share_thread_us() - start_us;
		sem_post(&reported);
		if (write_all(reports[1], &number, 1) < 0)
			abort();
	}
	return NULL;
}

static void await_report(void)
{
	while (sem_wait(&reported) < 0)
		;
}

static bool is_large(const struct task *task)
{
	return task->size >= LARGE_MIN;
}

static bool may_start(const struct task *task)
{
	size_t alike = 0;

	for (const struct worker *worker = workers; worker < workers + WORKERS; worker++) {
		if (!worker->task || is_large(worker->task) != is_large(task))
			continue;
		if (worker->task->tenant == task->tenant)
			return false;
		alike++;
	}
	return !is_large(task) || alike < LARGE_MAX;
}

/* The smallest goes first. */
static void assign_all(void)
{
	for (struct worker *worker = workers; worker < workers + WORKERS; worker++) {
		struct task *task, *chosen = NULL;

		if (worker->task)
			continue;
		TAILQ_FOREACH(task, &waiting, entry)
			if ((!chosen || task->size < chosen->size) && may_start(task))
				chosen = task;
		if (!chosen)
			return;
		TAILQ_REMOVE(&waiting, chosen, entry);
		worker->task = chosen;
		sem_post(&worker->turn);
	}
}

void workers_submit(struct task *task)
{
	TAILQ_INSERT_TAIL(&waiting, task, entry);
	assign_all();
}

static void on_report(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	uint8_t number;

	if (read(fd, &number, 1) != 1)
		return;
	await_report();

	const struct task *task = workers[number].task;

	workers[number].task = NULL;
	task->on_done(task->exchange);
	assign_all();
}

int workers_init(struct error *err)
{
	if (pipe2(reports, O_CLOEXEC | O_NONBLOCK) < 0 || !event_watch(reports[0], on_report, NULL))
		return error_sys(err, "make the workers' pipe");
	return 0;
}

int workers_start(struct error *err)
{
	pthread_attr_t attributes;
	pthread_t thread;

	sem_init(&reported, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	for (struct worker *worker = workers; worker < workers + WORKERS; worker++) {
		sem_init(&worker->turn, 0, 0);
		if ((errno = pthread_create(&thread, &attributes, work, worker)))
			return error_sys(err, "start a worker");
		await_report();
	}
	return 0;
}
