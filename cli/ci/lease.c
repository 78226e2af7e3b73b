#include "cli/ci/lease.h"

#include <signal.h>

#include "cli/client.h"
#include "cli/job.h"
#include "cli/sandbox.h"
#include "cli/terminal.h"
#include "common/base/log.h"

#define LEASE_MS MINUTE_MS
#define RENEWAL_INTERVAL_S 15

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char sandbox[NAME_MAX_LENGTH + 1];
static bool is_leased;
static sigset_t signals;

/* A `ttl_ms` of 0 means the lifetime that the sandbox was made with. */
static int renew(uint64_t ttl_ms, struct error *err)
{
	AUTO_JSON json_t *body = json_object();

	json_set_number(body, "ttl_ms", ttl_ms);
	return client_tell("POST", sandbox, "/renew", body, err);
}

/* Errors are ignored: the next try may succeed, and the job's own request reports a sandbox that is
 * gone. */
static void renew_lease(void)
{
	struct error err;

	/* Less than a lease may be left of max_lifetime. */
	if (is_leased && renew(LEASE_MS, &err) < 0 && err.code == ERR_DENIED)
		renew(0, &err);
}

static void *watch(void *context UNUSED)
{
	struct error err;
	int number;

	while ((number = sigtimedwait(&signals, NULL, &(struct timespec){ RENEWAL_INTERVAL_S })) <
	       0) {
		pthread_mutex_lock(&lock);
		renew_lease();
		pthread_mutex_unlock(&lock);
	}
	pthread_mutex_lock(&lock);
	terminal_restore(true);
	if (*sandbox && sandbox_remove(sandbox, &err) < 0)
		log_line("sandbox %s may be left: %s", sandbox, err.message);
	_exit(128 + number);
}

int lease_start(struct error *err)
{
	job_ending_signals(&signals);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	return thread_start(NULL, watch, NULL, err);
}

void lease_hold(const char *sandbox_id, bool needs_lease)
{
	pthread_mutex_lock(&lock);
	snprintf(sandbox, sizeof(sandbox), "%s", sandbox_id);
	is_leased = needs_lease;
	renew_lease();
	pthread_mutex_unlock(&lock);
}

void lease_wait_if_cancelled(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
}

int lease_release(struct error *err)
{
	pthread_mutex_lock(&lock);

	int result = is_leased ? renew(0, err) : 0;

	is_leased = false;
	pthread_mutex_unlock(&lock);
	return result;
}
