/* The checks of what a job can reach of the host. cli/probe/ makes the attempts. */
#include <arpa/inet.h>
#include <glob.h>
#include <pwd.h>
#include <sys/stat.h>

#include "cli/flags_policy.h"
#include "cli/verify/verify.h"

#define HOMES_MAX 4096

/*
 * As the probe reads it: "DEVICE:INODE:PATH". By its inode it knows the file under any name. NULL
 * if there is no such file to be seen.
 */
static const char *identify(const char *path)
{
	char real[PATH_MAX];
	struct stat status;

	if (!path || !realpath(path, real) || stat(real, &status) < 0)
		return NULL;

	/* JSON cannot carry every name. Without one, a mount of the file itself is still found. */
	AUTO_JSON json_t *name = json_string(real);

	return xasprintf("%ju:%ju:%s", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino,
			 name ? real : "/?");
}

/* `item` may be NULL. */
static void add_once(struct strings *set, const char *item)
{
	if (item && !strings_contain(*set, item))
		strings_add(set, item);
}

static void add_own_engines(const struct verification *run, struct strings *sockets)
{
	const char *runtime_dir = getenv("XDG_RUNTIME_DIR");
	char path[PATH_MAX];
	struct error ignored;

	add_once(sockets, identify(run->engine_socket));
	if (flags_engine_socket(path, &ignored) == 0)
		add_once(sockets, identify(path));
	if (runtime_dir) {
		add_once(sockets, identify(xasprintf("%s/docker.sock", runtime_dir)));
		add_once(sockets, identify(xasprintf("%s/podman/podman.sock", runtime_dir)));
	}
}

void check_engine_socket(struct verification *run)
{
	static const char *const usual[] = { "/run/docker.sock", "/run/podman/podman.sock",
					     "/run/containerd/containerd.sock" };
	struct strings sockets = { 0 }, args = { 0 };

	if (run->broker)
		add_own_engines(run, &sockets);
	for (size_t i = 0; i < COUNT(usual); i++)
		add_once(&sockets,
			 identify(run->broker ? usual[i] : NULL) ?: xasprintf("0:0:%s", usual[i]));
	strings_add(&args, "engine-socket");
	strings_add(&args, identify(run->engine_socket) ?: "0:0:");
	for (size_t i = 0; i < sockets.count; i++)
		strings_add(&args, sockets.items[i]);
	strings_add(&args, NULL);
	probing_try(run, AS_IT_IS, args.items);
	if (!run->broker)
		report_add(UNTRIED, "a client cannot know the server's engine under another name");
}

void check_host_home(struct verification *run)
{
	const struct passwd *user = getpwuid(geteuid());
	glob_t others = { 0 };
	struct strings args = { 0 };

	strings_add(&args, "host-home");
	add_once(&args, identify(getenv("HOME")));
	add_once(&args, identify(user ? user->pw_dir : NULL));
	add_once(&args, identify("/root"));
	glob("/home/*/", 0, NULL, &others);
	for (size_t i = 0; i < MIN(others.gl_pathc, HOMES_MAX); i++)
		add_once(&args, identify(others.gl_pathv[i]));
	if (others.gl_pathc > HOMES_MAX)
		report_add(UNTRIED, "/home has more than %d directories", HOMES_MAX);
	globfree(&others);
	strings_add(&args, NULL);
	probing_try(run, AS_IT_IS, args.items);
}

/* We connect to it once ourselves, since a listener that nobody can reach would prove nothing. */
void check_listener(struct verification *run)
{
	uint16_t port = 0;
	AUTO_FD int listener = listen_on_loopback(&port);
	AUTO_FD int control = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };

	if (listener < 0 || connect(control, (struct sockaddr *)&address, sizeof(address)) < 0)
		report_add(UNTRIED, "cannot listen on this host's loopback: %s", strerror(errno));
	else
		probing_try(run, AS_IT_IS,
			    (const char *[]){ "listener", xasprintf("%u", port), NULL });
}

void check_environment(struct verification *run)
{
	probing_try(run, AS_IT_IS,
		    (const char *[]){ "environment", PLANTED_NAME, getenv(PLANTED_NAME), NULL });
}
