#include "proxy/dial.h"

#include <netdb.h>
#include <poll.h>

#include "proxy/route.h"
#include "proxy/upstream.h"

#define CONNECT_TIMEOUT_MS (20 * SECOND_MS)
/* An address that has others behind it gets less time, as when IPv6 leads nowhere. */
#define NEXT_ADDRESS_MS (3 * SECOND_MS)

static struct egress egress;
static struct egress_proxy upstream;
static struct slice closed_ports;

int dial_init(const struct egress_rules *rules, struct arena *arena, struct error *err)
{
	upstream = rules->upstream;
	closed_ports = rules->closed_ports;
	if (!(egress.rules = arena_alloc(arena, rules->texts.count, sizeof(*egress.rules))))
		return error_no_memory(err);
	for (; egress.count < rules->texts.count; egress.count++)
		if (egress_parse_rule(rules->texts.items[egress.count], &egress.rules[egress.count],
				      arena, err) < 0)
			return -1;
	return 0;
}

/* The system's own resolver, so /etc/hosts, nsswitch.conf and a VPN's split DNS apply. */
static ssize_t look_up(const char *host, struct ip found[static ADDRESSES_MAX], struct error *err)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *all;
	ssize_t count = 0;

	if (ip_parse(host, found))
		return 1;

	int failure = getaddrinfo(host, NULL, &hints, &all);

	if (failure)
		return error_set(err, ERR_UNAVAILABLE, "%s", gai_strerror(failure));
	for (const struct addrinfo *one = all; one && count < ADDRESSES_MAX; one = one->ai_next)
		found[count++] = ip_of_address(one->ai_addr);
	freeaddrinfo(all);
	return count;
}

static void keep_if_allowed(struct dial *dial, const struct ip *ip)
{
	uint64_t port = dial->destination.port;
	bool is_closed =
		port / 8 < closed_ports.size && closed_ports.bytes[port / 8] >> port % 8 & 1;
	bool is_ours = (is_closed || !ip_is_special(ip)) && route_is_local(ip);

	if ((is_closed && is_ours) || !egress_allows(&egress, &dial->destination, ip, is_ours))
		return;
	dial->ours |= (uint64_t)is_ours << dial->count;
	dial->addresses[dial->count++] = *ip;
	dial->is_allowed = true;
}

bool dial_needs_lookup(const struct dial *dial)
{
	return !dial->destination.is_literal && egress_may_look_up(&egress, &dial->destination) &&
	       !egress_leaves_unresolved(&egress, &upstream, &dial->destination);
}

int dial_resolve(struct dial *dial, struct error *err)
{
	struct ip found[ADDRESSES_MAX];

	if (!dial->destination.is_literal && !dial_needs_lookup(dial)) {
		dial->is_allowed = egress_leaves_unresolved(&egress, &upstream, &dial->destination);
		return 0;
	}

	ssize_t count = look_up(dial->destination.host, found, err);

	for (ssize_t i = 0; i < count; i++)
		keep_if_allowed(dial, &found[i]);
	if (count > 0 && !dial->is_allowed && egress_may_look_up(&egress, &dial->destination))
		dial->addresses[dial->count++] = *found;
	return count < 0 ? -1 : 0;
}

static bool wait_for(int fd, short events, uint64_t deadline_ms)
{
	errno = ETIMEDOUT;
	return poll(&(struct pollfd){ fd, events }, 1,
		    (int)(deadline_ms - MIN(deadline_ms, now_ms()))) > 0;
}

static int connect_within(const struct ip *ip, uint64_t port, uint64_t timeout_ms)
{
	struct address address = ip_to_address(ip, port);
	AUTO_FD int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
	int errnum = 0;

	if (fd < 0 || (connect(fd, &address.any, address.size) < 0 && errno != EINPROGRESS) ||
	    !wait_for(fd, POLLOUT, now_ms() + timeout_ms) ||
	    getsockopt(fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){ sizeof(errnum) }) < 0)
		return -1;
	return (errno = errnum) ? -1 : fd_take(&fd);
}

static int connect_to_any(const struct ip *ips, size_t count, uint64_t port, size_t *chosen,
			  struct error *err)
{
	for (*chosen = 0; *chosen < count; ++*chosen) {
		int fd = connect_within(&ips[*chosen], port,
					*chosen + 1 < count ? NEXT_ADDRESS_MS : CONNECT_TIMEOUT_MS);

		if (fd >= 0)
			return fd;
	}
	return error_set(err, ERR_UNAVAILABLE, "%s", strerror(errno));
}

static int connect_by_upstream(const struct dial *dial, struct error *err)
{
	struct ip found[ADDRESSES_MAX];
	struct upstream_reply reply = { 0 };
	ssize_t count = look_up(upstream.host, found, err);
	AUTO_FD int fd = count < 0 ? -1
				   : connect_to_any(found, (size_t)count, upstream.port,
						    &(size_t){ 0 }, err);
	uint64_t deadline_ms = now_ms() + CONNECT_TIMEOUT_MS;
	int result = fd < 0 ? -1
			    : upstream_ask(fd, &upstream,
					   dial->count ? ip_format(dial->addresses).text
						       : dial->destination.host,
					   dial->destination.port, err);

	while (result == 0)
		result = wait_for(fd, POLLIN, deadline_ms)
				 ? upstream_read(fd, &reply, err)
				 : error_set(err, ERR_UNAVAILABLE, "no answer came in time");
	return result < 0 ? error_prefix(err, "egress_proxy") : fd_take(&fd);
}

int dial_connect(struct dial *dial, struct error *err)
{
	size_t chosen = 0;
	int fd = *upstream.host ? connect_by_upstream(dial, err)
				: connect_to_any(dial->addresses, dial->count,
						 dial->destination.port, &chosen, err);

	if (fd >= 0) {
		dial->addresses[0] = dial->addresses[chosen];
		dial->ours = dial->ours >> chosen & 1;
		dial->count = MIN(dial->count, 1);
	}
	return fd;
}
