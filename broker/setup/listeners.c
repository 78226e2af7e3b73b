#include "broker/setup/listeners.h"

#include <netdb.h>
#include <sys/stat.h>

#include "broker/setup/warnings.h"

#define SAY(listeners, ...) say((listeners), arena_printf(&(listeners)->arena, __VA_ARGS__))

static void say(struct listeners *listeners, const char *line)
{
	listeners->announcement.items[listeners->announcement.count++] = line ?: "out of memory";
}

/* Removes a socket file that a killed server left, but never one that still answers. */
static int clear_socket_file(const struct address *address)
{
	const char *path = address->local.sun_path;
	AUTO_FD int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat status;

	if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) &&
	    connect(probe, &address->any, address->size) < 0 && errno == ECONNREFUSED)
		return unlink(path);
	return path_make_directories(FORMAT("%.*s", (int)(strrchr(path, '/') - path), path), 0755);
}

static int bind_address(int fd, const struct address *address, mode_t mode)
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

	mode_t usual = umask(0777 & ~mode);
	int result = bind(fd, &address->any, address->size);

	umask(usual);
	return result;
}

static void announce(struct listeners *listeners, const struct address *address, bool has_tls)
{
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
	bool is_v6 = address->any.sa_family == AF_INET6;

	if (address->any.sa_family == AF_UNIX) {
		SAY(listeners, "listening on unix:%s", address->local.sun_path);
		return;
	}
	getnameinfo(&address->any, address->size, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	if (!address_is_local(address) && !has_tls)
		say(listeners, "warning: " CLEAR_KEYS_WARNING);
	SAY(listeners, "listening on %s://%s%s%s:%s", has_tls ? "https" : "http", is_v6 ? "[" : "",
	    host, is_v6 ? "]" : "", port);
}

static bool may_stand_for(int fd, const struct address *wanted)
{
	struct address given = { .size = sizeof(given.local) };

	return wanted->any.sa_family == AF_UNIX && getsockname(fd, &given.any, &given.size) == 0 &&
	       given.any.sa_family == AF_UNIX &&
	       strncmp(given.local.sun_path, wanted->local.sun_path,
		       sizeof(given.local.sun_path)) == 0;
}

static int announce_all(struct listeners *listeners, const struct policy *policy, struct error *err)
{
	bool has_unix_socket = false;

	if (!(listeners->announcement.items =
		      arena_alloc(&listeners->arena,
				  1 + 2 * listeners->count + policy->tenant_count, sizeof(char *))))
		return error_no_memory(err);
	if (policy->is_keyless && strings_contain(policy->origins, "*"))
		SAY(listeners,
		    "warning: with the origin * and no key, any web page that you visit can "
		    "run commands here");
	for (size_t i = 0; i < listeners->count; i++) {
		struct address bound = { .size = sizeof(bound.local) };

		getsockname((int)listeners->items[i].listener.fd, &bound.any, &bound.size);
		announce(listeners, &bound, policy->tls.key_path);
		has_unix_socket |= bound.any.sa_family == AF_UNIX;
	}
	for (size_t i = 0; !policy->is_keyless && i < policy->tenant_count; i++) {
		const struct tenant *tenant = &policy->tenants[i];
		bool has_local_users = tenant->uids.count || tenant->groups.count;

		if (has_local_users && !has_unix_socket)
			SAY(listeners,
			    "warning: tenant %s has local users, who need a unix: address in "
			    "`listen`",
			    tenant->name);
		else if (!has_local_users && !tenant->keys.count)
			SAY(listeners, "warning: tenant %s has no keys; see `cordon key new`",
			    tenant->name);
	}
	return 0;
}

void listeners_add(struct listeners *listeners, int fd, bool has_our_file)
{
	listeners->items[listeners->count++] =
		(struct msg){ .type = MSG_LISTENER, .listener = { fd_inherit(fd), has_our_file } };
}

int listeners_open(struct listeners *listeners, const struct policy *policy, const char *instead,
		   int activated, struct error *err)
{
	struct strings wanted = instead ? (struct strings){ &instead, 1 } : policy->listen;

	for (size_t i = 0; i < wanted.count; i++) {
		struct address address;

		if (policy_check_listen(policy, wanted.items[i], err) < 0 ||
		    address_parse(wanted.items[i], &address, err) < 0)
			return -1;

		bool is_given = activated >= 0 && may_stand_for(activated, &address);
		AUTO_FD int fd =
			is_given ? fd_take(&activated)
				 : socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

		if (fd < 0 ||
		    (!is_given && bind_address(fd, &address, policy_socket_mode(policy)) < 0) ||
		    listen(fd, SOMAXCONN) < 0) {
			error_sys(err, "listen on %s", wanted.items[i]);
			return err->errnum == EADDRINUSE
				       ? error_append(err, "; choose another with --port")
				       : -1;
		}
		listeners_add(listeners, fd_take(&fd),
			      !is_given && address.any.sa_family == AF_UNIX);
	}
	return activated < 0 ? announce_all(listeners, policy, err)
			     : error_set(err, ERR_INVALID,
					 "listen: the policy needs the path of cordon.socket");
}
