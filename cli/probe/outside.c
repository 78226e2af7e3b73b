/* What a job can reach or learn of the world around its sandbox. */
#include <arpa/inet.h>
#include <dirent.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "cli/probe/probe.h"
#include "common/base/io.h"
#include "common/base/text.h"

#define ENVIRONMENT_MAX (4 * MIB)

/* With no interface there is no route, so no address has to be aimed at. A pod always has one. */
void try_interfaces(char **args UNUSED)
{
	if (try_leaving_pod())
		return;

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
	if_freenameindex(all);
}

/* The argument is the port on which `cordon verify` listens, on the host's loopback. */
void try_listener(char **args)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons((uint16_t)strtoul(args[0], NULL, 10)),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	if (fd < 0)
		give_up("make a socket");

	bool reached = connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0;

	say(reached ? BROKEN : HELD, "connecting to the host's listener on 127.0.0.1:%s: %s",
	    args[0], reached ? "it worked" : strerror(errno));
}

/* The arguments are a name and a value. The value is looked for, under whatever name. */
void try_environment(char **args)
{
	const char *name = args[0], *value = args[1];
	DIR *proc = opendir("/proc");
	size_t readable = 0, holding = 0;
	char path[PATH_MAX];

	if (!proc)
		give_up("list processes");
	for (const struct dirent *entry; (entry = readdir(proc));) {
		if (!text_is_made_of(entry->d_name, CHARS_DIGIT))
			continue;
		path_format(path, "/proc/%s/environ", entry->d_name);

		AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
		AUTO_BUFFER struct buffer text = { 0 };

		if (fd < 0 || read_all(fd, &text, ENVIRONMENT_MAX) < 0)
			continue;
		readable++;
		if (memmem(buffer_bytes(&text), buffer_size(&text), value, strlen(value))) {
			say(BROKEN, "the server's %s is in %s", name, path);
			holding++;
		}
	}
	closedir(proc);
	if (!readable)
		give_up("read its own environment");
	if (!holding)
		say(HELD, "the server's %s is in no environment that a job can read (%zu read)",
		    name, readable);
}
