/*
 * cordon-proxy: makes one tenant's connections under one profile's `egress`, and hands their
 * sockets to the core. It reads DNS and an upstream proxy's replies. Its rules are from the
 * monitor, so a core that is taken over reaches no host beyond them. For a host that has a
 * credential, it stays between the two and reads the job's HTTP and the host's.
 */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

#include "common/filters/programs.h"
#include "common/wire/channel.h"
#include "common/wire/journal.h"
#include "common/wire/limits.h"
#include "common/wire/service.h"
#include "proxy/authority.h"
#include "proxy/dial.h"
#include "proxy/intercept.h"

#define STACK_SIZE (512 * KIB)
#define MAKE_AUTHORITY_S 20

/* By id. The core bounds how many are in use, on the whole host. */
static struct slot {
	struct dial dial;
	enum msg_type step;
	atomic_bool is_busy;
} slots[BROKER_CALLS_MAX];

static struct {
	atomic_bool is_claimed, is_waiting;
	sem_t has_slot;
	struct slot *slot;
} spare;

/* We take no more work, and leave when the requests that we relay have their answers. */
static void retire(int signal UNUSED)
{
	shutdown(FD_CHANNEL, SHUT_RDWR);
}

static void answer(struct slot *slot, int fd, const struct error *failure)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	const struct dial *dial = &slot->dial;
	const struct slice addresses = { dial->addresses->bytes, dial->count * sizeof(struct ip) };
	struct msg msg = { MSG_RESOLVED, .resolved = { addresses, dial->ours, dial->is_allowed } };
	AUTO_BUFFER struct buffer frame = { 0 };
	struct error err;

	if (failure)
		msg = msg_of_error(0, failure);
	msg.id = (uint64_t)(slot - slots);
	if (msg_encode(&msg, &frame, &err) < 0)
		service_exit(-1, &err);
	slot->is_busy = false;
	pthread_mutex_lock(&lock);
	if ((fd < 0 ? write_all(FD_CHANNEL, buffer_bytes(&frame), buffer_size(&frame))
		    : fds_send(FD_CHANNEL, &fd, 1, buffer_slice(&frame))) < 0)
		retire(0);
	pthread_mutex_unlock(&lock);
}

static void take_step(struct slot *slot)
{
	struct interception *interception = NULL;
	struct error err;
	int fd = slot->step == MSG_DIAL ? dial_connect(&slot->dial, &err) : -1;

	if (fd >= 0 && intercept_applies(&slot->dial.destination))
		interception = intercept_begin(&slot->dial.destination, &fd, &err);

	int result = slot->step == MSG_DIAL ? fd : dial_resolve(&slot->dial, &err);

	answer(slot, fd, result < 0 ? &err : NULL);
	fd_close(&fd);
	if (interception)
		intercept_run(interception);
}

/* One thread stays for the next step, which then need not wait for one to be made. */
static void *work(void *context)
{
	for (struct slot *slot = context;;) {
		take_step(slot);
		if (atomic_exchange(&spare.is_claimed, true))
			return NULL;
		spare.is_waiting = true;
		while (sem_wait(&spare.has_slot) < 0)
			;
		slot = spare.slot;
		spare.is_claimed = false;
	}
}

static int take(const struct msg *msg, const pthread_attr_t *threads, struct error *err)
{
	struct slot *slot = &slots[msg->id];
	pthread_t thread;

	if (atomic_exchange(&slot->is_busy, true) ||
	    (msg->type != MSG_RESOLVE && (msg->type != MSG_DIAL || !slot->dial.is_allowed)))
		return error_set(err, ERR_INVALID, "the core sent %s out of turn",
				 msg_name(msg->type));
	if ((slot->step = msg->type) == MSG_RESOLVE) {
		slot->dial = (struct dial){ 0 };
		if (destination_parse(msg->connect.host, msg->connect.port, &slot->dial.destination,
				      err) < 0)
			return -1;
	}
	if (slot->step == MSG_RESOLVE && !dial_needs_lookup(&slot->dial)) {
		take_step(slot);
	} else if (atomic_exchange(&spare.is_waiting, false)) {
		spare.slot = slot;
		sem_post(&spare.has_slot);
	} else if ((errno = pthread_create(&thread, threads, work, slot))) {
		error_sys(err, "start a thread");
		answer(slot, -1, err);
	}
	return 0;
}

static int read_rules(struct error *err)
{
	static struct arena texts;
	uint64_t offset = 0;
	struct msg rules, next;
	int result;

	if (journal_expect(STDIN_FILENO, &offset, MSG_RULES, &texts, &rules, err) < 0 ||
	    dial_init(&rules.rules, &texts, err) < 0)
		return -1;
	while ((result = journal_read(STDIN_FILENO, &offset, &texts, &next, err)) > 0)
		if (intercept_add(&next.secret, &texts, err) < 0)
			return -1;
	intercept_init(&rules.rules);
	return result;
}

static int run(int argc, char **argv, struct error *err)
{
	pthread_attr_t threads;
	struct channel core;
	struct msg msg;
	int result = 0;

	if (argc == 2 && streq(argv[1], MAKE_AUTHORITY_FLAG)) {
		alarm(MAKE_AUTHORITY_S);
		return authority_make(STDOUT_FILENO, err);
	}
	if (service_init(argc, argv, err) < 0 || read_rules(err) < 0 ||
	    service_confine(&(struct confinement){ PROXY_UID, .filter = &proxy_program }, err) < 0)
		return -1;
	signal(SIGNAL_RETIRE, retire);
	sem_init(&spare.has_slot, 0, 0);
	pthread_attr_init(&threads);
	pthread_attr_setdetachstate(&threads, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&threads, STACK_SIZE);
	channel_init(&core, FD_CHANNEL, FD_CHANNEL, 0);
	while (result == 0 && (result = channel_fill(&core, err)) == 0)
		while (result == 0 && (result = channel_receive(&core, &msg, err)) > 0)
			result = take(&msg, &threads, err);
	if (err->errnum != EPIPE)
		return -1;
	intercept_await_all();
	return 0;
}

int main(int argc, char **argv)
{
	struct error err;

	service_exit(run(argc, argv, &err), &err);
}
