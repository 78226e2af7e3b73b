#include "broker/front/listeners.h"

#include <netdb.h>
#include <sys/stat.h>

#include "broker/broker.h"
#include "common/base/log.h"
#include "common/base/peer.h"
#include "common/net/address.h"

struct listeners listeners;

static struct address bound[LISTENERS_MAX];

/* Its file stays when we stop, and callers wait there for the next server. */
static int systemds = -1;

/* Removes a socket file that a killed server left, but never one that still answers. */
static int clear_socket_file(const struct address *address)
{
	const char *path = address->local.sun_path;
	AUTO_FD int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	char parent[PATH_MAX];
	struct stat status;

	if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) &&
	    connect(probe, &address->any, address->size) < 0 && errno == ECONNREFUSED)
		return unlink(path);
	path_format(parent, "%.*s", (int)(strrchr(path, '/') - path), path);
	return path_make_directories(parent, 0755);
}

/* Every caller is checked. A socket that only its owner may use is closed to the rest as well. */
static mode_t socket_mode(void)
{
	const struct policy *policy = broker.policy;

	return policy->is_keyless && !policy->keyless.uids.count && peer_starter() == geteuid()
		       ? 0600
		       : 0666;
}

static int bind_address(int fd, const struct address *address)
{
	const int on = 1;

	if (address->any.sa_family != AF_UNIX) {
		if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
		    (address->any.sa_family == AF_INET6 &&
		     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)) < 0))
			return -1;
		return bind(fd, &address->any, address->size);
	}
	if (clear_socket_file(address) < 0)
		return -1;

	mode_t usual = umask(0777 & ~socket_mode());
	int result = bind(fd, &address->any, address->size);

	umask(usual);
	return result;
}

static void announce(const struct address *address)
{
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
	bool is_v6 = address->any.sa_family == AF_INET6;
	bool has_tls = broker.policy->tls.key_path;

	if (address->any.sa_family == AF_UNIX) {
		log_line("listening on unix:%s", address->local.sun_path);
		return;
	}
	getnameinfo(&address->any, address->size, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	if (!address_is_local(address) && !has_tls)
		log_line("warning: keys cross the network in the clear; set `tls` in a policy, or "
			 "put a TLS proxy in front");
	log_line("listening on %s://%s%s%s:%s", has_tls ? "https" : "http", is_v6 ? "[" : "", host,
		 is_v6 ? "]" : "", port);
}

static int cannot_listen(const char *address, struct error *err)
{
	error_sys(err, "listen on %s", address);
	return err->errnum == EADDRINUSE ? error_append(err, "; choose another with --port") : -1;
}

static bool may_stand_for(int fd, const struct address *wanted)
{
	struct address given = { .size = sizeof(given.local) };

	return wanted->any.sa_family == AF_UNIX && getsockname(fd, &given.any, &given.size) == 0 &&
	       given.any.sa_family == AF_UNIX &&
	       strncmp(given.local.sun_path, wanted->local.sun_path,
		       sizeof(given.local.sun_path)) == 0;
}

int listeners_open(const char *instead, int activated, struct error *err)
{
	struct strings wanted = instead ? (struct strings){ &instead, 1 } : broker.policy->listen;

	for (size_t i = 0; i < wanted.count; i++) {
		struct address address;

		if (policy_check_listen(broker.policy, wanted.items[i], err) < 0 ||
		    address_parse(wanted.items[i], &address, err) < 0)
			return -1;

		bool is_given = activated >= 0 && may_stand_for(activated, &address);
		AUTO_FD int fd =
			is_given ? systemds = fd_take(&activated)
				 : socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

		if (fd < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ||
		    (!is_given && bind_address(fd, &address) < 0) || listen(fd, SOMAXCONN) < 0)
			return cannot_listen(wanted.items[i], err);
		listeners_adopt(fd_take(&fd));
	}
	return activated < 0 ? 0
			     : error_set(err, ERR_INVALID,
					 "listen: the policy needs the path of cordon.socket");
}

void listeners_announce(void)
{
	const struct policy *policy = broker.policy;
	bool has_unix_socket = false;

	if (policy->is_keyless && strings_contain(policy->origins, "*"))
		log_line("warning: with the origin * and no key, any web page that you visit can "
			 "run commands here");
	for (size_t i = 0; i < listeners.count; i++) {
		announce(&bound[i]);
		has_unix_socket |= bound[i].any.sa_family == AF_UNIX;
	}
	for (size_t i = 0; !policy->is_keyless && i < policy->tenant_count; i++) {
		const struct tenant *tenant = &policy->tenants[i];
		bool has_local_users = tenant->uids.count || tenant->groups.count;

		if (has_local_users && !has_unix_socket)
			log_line("warning: tenant %s has local users, who need a unix: address in "
				 "`listen`",
				 tenant->name);
		else if (!has_local_users && !tenant->keys.count)
			log_line("warning: tenant %s has no keys; see `cordon key new`",
				 tenant->name);
	}
}

void listeners_adopt(int fd)
{
	struct address *address = &bound[listeners.count];

	address->size = sizeof(address->local);
	getsockname(fd, &address->any, &address->size);
	listeners.fds[listeners.count++] = fd;
}

static bool has_our_file(size_t index)
{
	return bound[index].any.sa_family == AF_UNIX && listeners.fds[index] != systemds &&
	       !broker.is_private;
}

void listeners_follow_policy(void)
{
	for (size_t i = 0; broker.policy->is_keyless && i < listeners.count; i++)
		if (has_our_file(i) && fchmodat(AT_FDCWD, bound[i].local.sun_path, socket_mode(),
						AT_SYMLINK_NOFOLLOW) < 0)
			log_line("warning: cannot set the mode of %s: %s", bound[i].local.sun_path,
				 strerror(errno));
}

/* A listener and a socket pair would each give the broker's own credentials as their peer's. */
int listeners_family_of(int fd)
{
	struct address ours = { .size = sizeof(ours.local) }, theirs = ours;

	if (getsockname(fd, &ours.any, &ours.size) < 0 ||
	    getpeername(fd, &theirs.any, &theirs.size) < 0)
		return AF_UNSPEC;
	for (size_t i = 0; i < listeners.count; i++)
		if (bound[i].size == ours.size &&
		    memcmp(&bound[i].local, &ours.local, MIN(ours.size, sizeof(ours.local))) == 0)
			return ours.any.sa_family;
	return AF_UNSPEC;
}

/* The port is at the same place in both kinds of address. */
bool listeners_have_port(uint64_t port)
{
	for (size_t i = 0; i < listeners.count; i++)
		if (bound[i].any.sa_family != AF_UNIX && ntohs(bound[i].v6.sin6_port) == port)
			return true;
	return false;
}

void listeners_close(void)
{
	for (size_t i = 0; i < listeners.count; i++) {
		close(listeners.fds[i]);
		if (has_our_file(i))
			unlink(bound[i].local.sun_path);
	}
	listeners.count = 0;
}
