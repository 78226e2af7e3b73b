#include "broker/store/sync.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* Between two flushes, so that a busy server does not wear the disk. */
#define PAUSE_US 500000

static struct {
	int log_fd, state_fd, directory_fd;
	sem_t started, wanted;
	atomic_bool is_wanted, has_new_name;
	atomic_int old_fd, failure;
} shared = { .has_new_name = true, .old_fd = -1 };

/* EINVAL is from a file system that has nothing to flush. */
static void note(int result)
{
	if (result < 0 && errno != EINVAL)
		shared.failure = errno;
}

void audit_sync_now(void)
{
	AUTO_FD int old_fd = atomic_exchange(&shared.old_fd, -1);

	note(fdatasync(shared.log_fd));
	note(fdatasync(shared.state_fd));
	if (old_fd >= 0)
		note(fdatasync(old_fd));
	if (atomic_exchange(&shared.has_new_name, false))
		note(fsync(shared.directory_fd));
}

static void *keep_flushing(void *unused UNUSED)
{
	sem_post(&shared.started);
	while (sem_wait(&shared.wanted) == 0 || errno == EINTR) {
		shared.is_wanted = false;
		audit_sync_now();
		usleep(PAUSE_US);
	}
	return NULL;
}

int audit_sync_start(int log_fd, int state_fd, struct error *err)
{
	pthread_t thread;

	shared.log_fd = log_fd;
	shared.state_fd = state_fd;
	if ((shared.directory_fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    sem_init(&shared.started, 0, 0) < 0 || sem_init(&shared.wanted, 0, 0) < 0)
		return error_sys(err, "open the state_dir");

	if ((errno = pthread_create(&thread, NULL, keep_flushing, NULL)))
		return error_sys(err, "start the thread that syncs the audit log");
	/* The filter that comes next forbids the calls of a thread's start. */
	while (sem_wait(&shared.started) < 0)
		;
	return 0;
}

void audit_sync_soon(void)
{
	if (!atomic_exchange(&shared.is_wanted, true))
		sem_post(&shared.wanted);
}

void audit_sync_rotated(int old_fd)
{
	/* Only with two rotations in one pause is there an older one. */
	int older_fd = atomic_exchange(&shared.old_fd, old_fd);

	fd_close(&older_fd);
	shared.has_new_name = true;
	audit_sync_soon();
}

int audit_sync_take_failure(void)
{
	return atomic_exchange(&shared.failure, 0);
}
