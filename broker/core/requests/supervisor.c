#include "broker/core/requests/supervisor.h"

#include "broker/core/audit/line.h"
#include "broker/core/base/monitor.h"
#include "broker/core/requests/dispatch.h"
#include "broker/core/requests/request.h"

/* A supervisor that lets more than every window pile up has returned credit for unread bytes. */
#define QUEUE_MAX (HOST_JOBS_MAX * (WINDOW_SIZE + 16 * KIB) + 64 * MIB)
#define LAST_ANSWERS_MS (3 * SECOND_MS)

static uint64_t number;
static bool is_open;

static void hang_up(enum cancel_cause cause)
{
	link_free(supervisor);
	supervisor = NULL;
	dispatch_forget_all(cause);
}

static void on_failure(void *owner UNUSED, const struct error *err)
{
	hang_up(CANCEL_SUPERVISOR_EXIT);
	line_write_server("supervisor_restart");
	monitor_tell((struct msg){
		MSG_KILL_SUPERVISOR,
		.supervisor = { number, .fault = err->errnum == EPIPE ? "" : err->message } });
}

static struct slice sandbox_ports(const struct policy *policy)
{
	static uint8_t bits[PORT_BITMAP_SIZE];

	memset(bits, 0, sizeof(bits));
	for (size_t i = 0; i < policy->profile_count; i++) {
		const struct port_range *range = &policy->profiles[i].ports;

		for (uint64_t port = range->first; port && port <= range->last; port++)
			bits[port / 8] |=
				(uint8_t)(!policy_reserves_port(policy, port) << port % 8);
	}
	return (struct slice){ bits, sizeof(bits) };
}

void supervisor_configure(void)
{
	const struct policy *policy = core.policy;
	const struct configuration configuration = { .origins = policy->origins,
						     .sandbox_ports = sandbox_ports(policy),
						     .api_prefix = policy->api_prefix,
						     .preview_domain = policy->preview_domain,
						     .has_tools_route = policy->has_tools_route,
						     .is_draining = core.is_draining,
						     .certificate = policy->saved.certificate,
						     .private_key = policy->saved.private_key };

	if (is_open)
		link_send(supervisor,
			  &(struct msg){ MSG_CONFIGURE, .configuration = configuration });
}

void supervisor_take(const struct msg *msg, int fd)
{
	static const struct link_handler handler = { dispatch_receive, on_failure, QUEUE_MAX };

	if (supervisor)
		on_failure(NULL, &(struct error){ .errnum = EPIPE });
	number = msg->supervisor.number;
	host_account.counters[COUNTER_RESTARTS] = msg->supervisor.restarts;
	if (!(supervisor = link_new(fd, &handler, NULL)))
		on_failure(NULL, &(struct error){ .message = "out of memory" });
	supervisor_configure();
}

void supervisor_open(void)
{
	is_open = true;
	supervisor_configure();
}

void supervisor_close(enum cancel_cause cause)
{
	link_flush(supervisor, LAST_ANSWERS_MS);
	hang_up(cause);
}
