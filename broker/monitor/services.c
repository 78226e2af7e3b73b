#include "broker/monitor/services.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

#include "broker/monitor/children.h"
#include "broker/monitor/monitor.h"
#include "broker/monitor/persons.h"
#include "broker/policy/secrets.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/journal.h"

#define PROXIES_MAX 1024

#define STARTING_MS (10 * SECOND_MS)
#define RESTART_PAUSE_MS 100

static struct {
	struct child *present; /* earlier ones may still be answering their last clients */
	uint64_t number, started_ms;
	bool is_first;
	char fault[ERROR_MESSAGE_MAX];
	struct event *peers, *timer;
	void (*on_failure)(void);
} supervisor;

static struct child store;
static int next_store_channel = -1;

uint64_t restart_delay_ms(uint64_t started_ms, int status)
{
	if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
		return SECOND_MS;
	return now_ms() < started_ms + SECOND_MS ? RESTART_PAUSE_MS : 0;
}

static void close_peers(void)
{
	if (!supervisor.peers)
		return;

	int fd = event_get_fd(supervisor.peers);

	loop_interrupt_closes();
	event_free(supervisor.peers);
	close(fd);
	supervisor.peers = NULL;
}

static void on_peer(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	if (persons_answer_peer(fd) < 0)
		close_peers();
}

static void on_supervisor_exit(int status)
{
	supervisor.present = NULL;
	close_peers();
	/* If one has worked before, the trouble may pass, and the sandboxes are worth keeping. */
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_REFUSED && supervisor.is_first &&
	    now_ms() < supervisor.started_ms + STARTING_MS) {
		log_line("the supervisor could not start");
		supervisor.on_failure();
		return;
	}
	/* Otherwise it has only seen the core leave before we did. */
	if (status || *supervisor.fault) {
		server.supervisor_restarts++;
		log_line("restarting the supervisor: %s", *supervisor.fault ? supervisor.fault
							  : WIFSIGNALED(status)
								  ? strsignal(WTERMSIG(status))
								  : "it exited");
	}
	timer_set(supervisor.timer, restart_delay_ms(supervisor.started_ms, status));
}

static void on_service_exit(struct child *child, int status)
{
	if (child == supervisor.present)
		on_supervisor_exit(status);
	free(child);
}

/* Attaches its channel to the next message for the core. */
static struct child *start(enum program program, const char *const *args, int *fds, size_t count,
			   struct error *err)
{
	struct child *child = calloc(1, sizeof(*child));
	AUTO_FD int theirs = -1;
	AUTO_FD int ours =
		child ? process_socket_pair(SOCK_STREAM, &theirs, err) : error_no_memory(err);

	fds[FD_CHANNEL] = theirs;
	if (!child || ours < 0 || child_start(child, program, args, fds, count, err) < 0) {
		free(child);
		return NULL;
	}
	child->on_exit = on_service_exit;
	link_attach_fd(core, ours);
	return child;
}

/* supervisor/main.c names its arguments. */
static int start_supervisor(struct error *err)
{
	const struct fingerprint fingerprint = schema_fingerprint(MSG_COUNT);
	char uid[32], count[32];
	const char *args[] = { fingerprint.text,
			       uid,
			       count,
			       policy->is_keyless ? "keyless" : "keyed",
			       policy->tls.key_path ? "tls" : "plain",
			       NULL };
	AUTO_FD int their_peers = -1;
	AUTO_FD int peers = process_socket_pair(SOCK_SEQPACKET, &their_peers, err);
	int fds[SUPERVISOR_FD_FIRST_LISTENER + LISTENERS_MAX] = {
		(int)server.empty_root_fd ?: -1, -1,
		CHILD_LOG, [FD_JOURNAL] = (int)server.jobs_fd, [SUPERVISOR_FD_PEERS] = their_peers
	};

	snprintf(uid, sizeof(uid), "%" PRIu64, policy->uid_range.first);
	snprintf(count, sizeof(count), "%zu", listeners.count);
	memcpy(&fds[SUPERVISOR_FD_FIRST_LISTENER], listeners.fds, listeners.count * sizeof(*fds));
	close_peers();
	if (peers < 0)
		return -1;
	if (fd_set_nonblocking(peers) < 0 ||
	    !(supervisor.peers = event_watch(peers, on_peer, NULL)))
		return error_no_memory(err);
	fd_take(&peers);
	if (!(supervisor.present = start(PROGRAM_SUPERVISOR, args, fds,
					 SUPERVISOR_FD_FIRST_LISTENER + listeners.count, err)))
		return -1;
	supervisor.started_ms = now_ms();
	supervisor.is_first = !server.has_served && !supervisor.number;
	*supervisor.fault = '\0';
	monitor_answer(0, (struct msg){ .type = MSG_SUPERVISOR,
					.supervisor = { ++supervisor.number,
							server.supervisor_restarts } });
	return 0;
}

static void on_supervisor_due(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	struct error err;

	if (!core || supervisor.present || start_supervisor(&err) == 0)
		return;
	log_line("%s", err.message);
	timer_set(supervisor.timer, SECOND_MS);
}

void supervisor_keep(void (*on_failure)(void))
{
	supervisor.on_failure = on_failure;
	if (supervisor.timer || (supervisor.timer = evtimer_new(loop, on_supervisor_due, NULL)))
		on_supervisor_due(-1, 0, NULL);
	else
		event_base_loopbreak(loop);
}

int supervisor_kill(const struct msg *request, struct error *err UNUSED)
{
	if (supervisor.present && request->supervisor.number == supervisor.number) {
		snprintf(supervisor.fault, sizeof(supervisor.fault), "%s",
			 request->supervisor.fault);
		child_limit(supervisor.present, 0);
	}
	return 0;
}

/* If it cannot start, its channel closes, and the core is replaced with it. */
static void start_next_store(struct child *child UNUSED, int status)
{
	AUTO_FD int channel = fd_take(&next_store_channel);
	struct error err;

	if (WIFSIGNALED(status))
		log_line("the store has ended: %s", strsignal(WTERMSIG(status)));
	store.on_exit = start_next_store;
	if (channel >= 0 &&
	    child_start(&store, PROGRAM_STORE,
			(const char *[]){ BUILD_FINGERPRINT, server.store_dir,
					  server.keeps_state ? "state" : "names", NULL },
			(int[]){ -1, -1, STDERR_FILENO, channel }, 4, &err) < 0)
		log_line("%s", err.message);
}

int store_provide(struct error *err)
{
	int channel = process_socket_pair(SOCK_STREAM, &next_store_channel, err);

	if (!store.pid)
		start_next_store(NULL, 0);
	return channel;
}

/* Its connection would be the server's own, which a server with no key takes for its owner's. */
static struct slice closed_ports(void)
{
	static uint8_t bits[PORT_BITMAP_SIZE];

	for (size_t i = 0; policy->is_keyless && i < listeners.count; i++) {
		/* The port is at the same place in both kinds of address. */
		uint16_t port = ntohs(listeners.addresses[i].v6.sin6_port);

		if (listeners.addresses[i].any.sa_family != AF_UNIX)
			bits[port / 8] |= (uint8_t)(1 << port % 8);
	}
	return (struct slice){ bits, sizeof(bits) };
}

int proxy_start(const struct msg *request, struct error *err)
{
	const struct tenant *tenant = policy_tenant(policy, request->start.tenant);
	const char *texts[EGRESS_RULES_MAX];
	const struct secret *secrets[SECRETS_IN_FORCE_MAX];
	struct msg msgs[1 + SECRETS_IN_FORCE_MAX] = {
		{ MSG_RULES, .rules = { { texts }, closed_ports(), policy->egress_proxy } }
	};
	struct egress_rules *rules = &msgs->rules;

	if (!tenant || !strings_contain(tenant->profiles, request->start.profile))
		return error_set(err, ERR_DENIED,
				 "the policy does not allow the sandbox's profile");
	if (children_count(1 << PROGRAM_PROXY) >= PROXIES_MAX)
		return error_set(err, ERR_OVER_QUOTA, "the server has its limit of %d proxies",
				 PROXIES_MAX);

	const struct profile *profile = policy_profile(policy, request->start.profile);
	size_t count = secrets_in_force(tenant, profile, secrets);

	for (; rules->texts.count < profile->egress.count; rules->texts.count++)
		texts[rules->texts.count] = profile->egress.rules[rules->texts.count].text;
	for (size_t i = 0; i < count; i++) {
		msgs[1 + i] = (struct msg){ MSG_SECRET, .secret = *secrets[i] };
		msgs[1 + i].secret.value = getenv(secrets[i]->variable);
		rules->authority = server.authority;
	}
	rules->roots = profile->egress_ca;

	AUTO_FD int journal = journal_new(msgs, 1 + count, err);

	if (journal < 0 || !start(PROGRAM_PROXY, (const char *[]){ BUILD_FINGERPRINT, NULL },
				  (int[]){ journal, -1, CHILD_LOG, -1 }, 4, err))
		return -1;
	monitor_answer(request->id, (struct msg){ .type = MSG_DONE });
	return 0;
}

void services_dismiss(void)
{
	supervisor.present = NULL;
	close_peers();
	fd_close(&next_store_channel);
	children_dismiss(1 << PROGRAM_STORE | 1 << PROGRAM_SUPERVISOR | 1 << PROGRAM_PROXY);
}
