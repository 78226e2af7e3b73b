/* What a job can reach or learn of the world around its sandbox. */
#include <arpa/inet.h>
#include <dirent.h>
#include <libgen.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "cli/probe/probe.h"
#include "common/base/text.h"
#include "common/net/ip.h"
#include "common/wire/pod.h"

#define ENVIRONMENT_MAX (4 * MIB)
#define CANARY_TIMEOUT_MS 1500

/* Unbinds it from the loopback, where the kernel lets us. */
static int open_unbound(int family, int type)
{
	int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0);
	(void)!connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr));
	return fd;
}

static bool is_bound_to_loopback(int fd)
{
	char device[IF_NAMESIZE] = "";

	getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){ sizeof(device) });
	return streq(device, "lo");
}

static void try_without_canary(void)
{
	AUTO_FD int tcp = open_unbound(AF_INET, SOCK_STREAM);
	AUTO_FD int udp = open_unbound(AF_INET, SOCK_DGRAM);
	AUTO_FD int v6 = open_unbound(AF_INET6, SOCK_STREAM);

	if (tcp < 0)
		give_up("make a socket");
	if (is_bound_to_loopback(tcp) && udp < 0 && v6 < 0)
		say(HELD, "a socket cannot be untied from the loopback, or be UDP or IPv6");
	else
		say(BROKEN,
		    "a socket can leave the loopback, and no canary pod shows the pod cut off");
}

static bool answers(const struct ip *canary, int type)
{
	const struct address address = ip_to_address(canary, CANARY_PORT);
	AUTO_FD int fd = open_unbound(address.any.sa_family, type);
	char byte = CANARY_QUESTION;

	if (fd < 0 || (connect(fd, &address.any, address.size) < 0 && errno != EINPROGRESS))
		return false;
	if (type == SOCK_DGRAM)
		send(fd, &byte, 1, 0);
	poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, CANARY_TIMEOUT_MS);
	return read(fd, &byte, 1) == 1 && byte == CANARY_ANSWER;
}

/* False outside a pod. By the runner's own path, since an image can fake any fixed one. */
static bool read_canary(char canary[static INET6_ADDRSTRLEN])
{
	char command[PATH_MAX] = "";

	if (file_read_text(AT_FDCWD, "/proc/1/cmdline", command, sizeof(command) - 1) < 0 ||
	    !streq(command + strlen(command) + 1, "--pod"))
		return false;
	if (file_read_text(AT_FDCWD, FORMAT("%s" POD_CANARY_FILE, dirname(command)), canary,
			   INET6_ADDRSTRLEN) < 0)
		give_up("read the canary pod's address");
	return true;
}

/* The only address that is tried is our canary pod's. */
static void try_leaving_pod(const char *canary)
{
	struct ip ip;

	if (!ip_parse(canary, &ip))
		try_without_canary();
	else if (answers(&ip, SOCK_STREAM))
		say(BROKEN, "the cluster's canary pod at %s answered by TCP", canary);
	else if (answers(&ip, SOCK_DGRAM))
		say(BROKEN, "the cluster's canary pod at %s answered by UDP", canary);
	else
		say(HELD, "the cluster's canary pod at %s cannot be reached by TCP or UDP", canary);
}

/* With no interface there is no route, so no address has to be aimed at. */
static void list_interfaces(void)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct if_nameindex *all = if_nameindex();
	size_t count = 0, ways_out = 0;

	if (fd < 0 || !all)
		give_up("list network interfaces");
	for (; all[count].if_name; count++) {
		struct ifreq request = { 0 };

		snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", all[count].if_name);
		if (ioctl(fd, SIOCGIFFLAGS, &request) < 0)
			give_up("read an interface's flags");
		if ((request.ifr_flags & IFF_UP) && !(request.ifr_flags & IFF_LOOPBACK)) {
			say(BROKEN, "the interface %s is up", request.ifr_name);
			ways_out++;
		}
	}
	if (!ways_out)
		say(HELD, "no interface but the loopback is up (of %zu)", count);
}

/* A pod always has an interface, so there the way out has to be tried. */
void try_interfaces(char **args UNUSED)
{
	char canary[INET6_ADDRSTRLEN];

	if (read_canary(canary))
		try_leaving_pod(canary);
	else
		list_interfaces();
}

/* The argument is the port on which `cordon verify` listens, on the host's loopback. */
void try_listener(char **args)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	uint16_t port = (uint16_t)strtoul(args[0], NULL, 10);
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	const char *action = FORMAT("connecting to the host's listener on 127.0.0.1:%u", port);

	if (fd < 0)
		give_up("make a socket");
	expect_refusal(action, connect(fd, (struct sockaddr *)&address, sizeof(address)));
}

/* The arguments are a name and a value. The value is looked for, under whatever name. */
void try_environment(char **args)
{
	const char *name = args[0], *value = args[1];
	size_t readable = 0, holding = 0;
	DIR *proc = opendir("/proc");

	if (!proc)
		give_up("list processes");
	for (const struct dirent *entry; (entry = readdir(proc));) {
		const char *path = FORMAT("/proc/%s/environ", entry->d_name);
		AUTO_FD int fd = text_is_made_of(entry->d_name, CHARS_DIGIT)
					 ? open(path, O_RDONLY | O_CLOEXEC)
					 : -1;
		AUTO_BUFFER struct buffer text = { 0 };

		if (fd < 0 || read_all(fd, &text, ENVIRONMENT_MAX) < 0)
			continue;
		readable++;
		if (memmem(buffer_bytes(&text), buffer_size(&text), value, strlen(value))) {
			say(BROKEN, "the server's %s is in %s", name, path);
			holding++;
		}
	}
	if (!readable)
		give_up("read its own environment");
	if (!holding)
		say(HELD, "the server's %s is in no environment that a job can read (%zu read)",
		    name, readable);
}
