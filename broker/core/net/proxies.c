#include "broker/core/net/proxies.h"

#include <stdio.h>

#include "broker/core/base/monitor.h"
#include "common/base/log.h"

#define IDLE_MS (5 * MINUTE_MS)

struct proxy {
	LIST_ENTRY(proxy) entry;
	uint64_t tenant_id; /* 0 once it is of no more use */
	char profile[NAME_MAX_LENGTH + 1];
	struct link *link; /* NULL until the monitor has answered */
	struct buffer held;
	struct event *timer;
	size_t users;
};

static LIST_HEAD(, proxy) proxies;

/* Each may be a thread of a proxy's, so this bounds the lookups of the whole host. */
static struct slot {
	struct proxy *proxy; /* NULL if it is free */
	struct account *account;
	proxy_listener *listener; /* NULL once it is released */
	void *owner;
	enum msg_type asked; /* 0 unless an answer is owed */
} slots[BROKER_CALLS_MAX];

static size_t slots_used;

static void free_slot(struct slot *slot)
{
	if (--slot->proxy->users == 0)
		timer_set(slot->proxy->timer, IDLE_MS);
	slot->account->dials--;
	slots_used--;
	account_hold(&slot->account, NULL);
	*slot = (struct slot){ 0 };
}

static void deliver(struct slot *slot, const struct msg *msg, int *fd)
{
	slot->asked = 0;
	if (slot->listener)
		slot->listener(slot->owner, msg, fd);
	else
		free_slot(slot);
}

static void free_proxy(void *owner, const struct error *err)
{
	struct proxy *proxy = owner;
	const struct msg failure = msg_of_error(0, err);

	LIST_REMOVE(proxy, entry);
	for (struct slot *slot = slots; proxy->users; slot++)
		if (slot->proxy == proxy)
			deliver(slot, &failure, &(int){ -1 });
	link_free(proxy->link);
	buffer_done(&proxy->held);
	event_release(proxy->timer);
	free(proxy);
}

static const struct error policy_changed = { ERR_UNAVAILABLE,
					     .message = "the policy has changed; try again" };

static void on_failure(void *proxy, const struct error *err)
{
	log_line("a proxy has ended: %s", err->errnum == EPIPE ? "it crashed" : err->message);
	free_proxy(proxy,
		   &(struct error){ ERR_UNAVAILABLE, .message = "the proxy has ended; try again" });
}

static int on_message(void *owner, const struct msg *msg, struct error *err)
{
	struct proxy *proxy = owner;
	struct slot *slot = &slots[msg->id];
	bool has_socket = msg->type == MSG_RESOLVED && slot->asked == MSG_DIAL;
	AUTO_FD int fd = has_socket ? link_take_fd(proxy->link) : -1;

	if (slot->proxy != proxy || !slot->asked || (has_socket && fd_set_nonblocking(fd) < 0) ||
	    (msg->type != MSG_RESOLVED && msg->type != MSG_ERROR))
		return error_set(err, ERR_INVALID, "it sent %s out of turn", msg_name(msg->type));
	deliver(slot, msg, &fd);
	return 0;
}

static void on_started(void *owner, const struct msg *msg)
{
	static const struct link_handler handler = { on_message, on_failure, 16 * MIB, 1 };
	struct proxy *proxy = owner;
	struct error err = policy_changed;

	if (msg->type == MSG_ERROR)
		err = error_of_msg(msg);
	else if (!(proxy->link = link_new(monitor_take_fd(), &handler, proxy)))
		error_no_memory(&err);
	link_send_frames(proxy->link, buffer_slice(&proxy->held));
	buffer_done(&proxy->held);
	if (!proxy->link || !proxy->tenant_id)
		free_proxy(proxy, &err);
}

static void on_idle(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct proxy *proxy = context;

	if (!proxy->users && proxy->link)
		free_proxy(proxy, &policy_changed);
}

static struct proxy *find_or_start(const struct tenant *tenant, const char *profile,
				   struct error *err)
{
	const struct msg request = { MSG_START_PROXY,
				     .start = { .tenant = tenant->name, .profile = profile } };
	struct proxy *proxy;

	LIST_FOREACH(proxy, &proxies, entry)
		if (proxy->tenant_id == tenant->id && streq(proxy->profile, profile))
			return proxy;
	error_no_memory(err);
	if (!(proxy = calloc(1, sizeof(*proxy))) ||
	    !(proxy->timer = evtimer_new(loop, on_idle, proxy)) ||
	    monitor_ask(request, on_started, proxy, err) < 0) {
		event_release(proxy ? proxy->timer : NULL);
		free(proxy);
		return NULL;
	}
	proxy->tenant_id = tenant->id;
	snprintf(proxy->profile, sizeof(proxy->profile), "%s", profile);
	LIST_INSERT_HEAD(&proxies, proxy, entry);
	return proxy;
}

int proxy_reserve(const struct sandbox *sandbox, proxy_listener *listener, void *owner,
		  struct error *err)
{
	struct account *account = sandbox->account;
	struct slot *slot = slots;

	if (!account->tenant)
		return error_set(err, ERR_DENIED, "the sandbox's user is no longer known");
	/* A tenant may hold at most as many as are still free. */
	if (account->dials + slots_used >= COUNT(slots))
		return error_set(
			err, ERR_OVER_QUOTA,
			"the server is near its limit of %zu lookups and connections under way",
			COUNT(slots));
	while (slot->proxy)
		slot++;
	if (!(slot->proxy = find_or_start(account->tenant, sandbox->config.profile->name, err)))
		return -1;
	slot->listener = listener;
	slot->owner = owner;
	account_hold(&slot->account, account);
	slot->proxy->users++;
	account->dials++;
	slots_used++;
	return (int)(slot - slots);
}

void proxy_ask(int id, struct msg request)
{
	struct proxy *proxy = slots[id].proxy;
	struct error caught_by_timeout;

	request.id = (uint64_t)id;
	if (proxy->link)
		link_send(proxy->link, &request);
	else if (msg_encode(&request, &proxy->held, &caught_by_timeout) < 0)
		return;
	slots[id].asked = request.type;
}

void proxy_release(int id)
{
	slots[id].listener = NULL;
	if (!slots[id].asked)
		free_slot(&slots[id]);
}

void proxies_follow_policy(void)
{
	for (struct proxy *proxy = LIST_FIRST(&proxies), *next; proxy; proxy = next) {
		next = LIST_NEXT(proxy, entry);
		proxy->tenant_id = 0;
		if (proxy->link)
			free_proxy(proxy, &policy_changed);
	}
}
