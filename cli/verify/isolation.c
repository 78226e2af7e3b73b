/* The checks of what a job can reach of the host. cli/probe/ makes the attempts. */
#include <arpa/inet.h>
#include <glob.h>
#include <pwd.h>
#include <sys/stat.h>

#include "cli/flags_policy.h"
#include "cli/misc.h"
#include "cli/verify/checks.h"
#include "common/base/io.h"

#define HOMES_MAX 4096

static const char *const usual_engines[] = { "/run/docker.sock", "/run/podman/podman.sock",
					     "/run/containerd/containerd.sock" };
static const char *const rootless_engines[] = { "docker.sock", "podman/podman.sock" };

/*
 * As the probe reads it: "DEVICE:INODE:PATH". By its inode it knows the file under any name. NULL
 * if there is no such file to be seen.
 */
static json_t *identify(const char *path)
{
	char real[PATH_MAX];
	struct stat status;

	if (!path || !realpath(path, real) || stat(real, &status) < 0)
		return NULL;
	/* JSON cannot carry every name. Without one, a mount of the file itself is still found. */
	return json_sprintf("%ju:%ju:%s", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino, real)
		       ?: json_sprintf("%ju:%ju:/?", (uintmax_t)status.st_dev,
				       (uintmax_t)status.st_ino);
}

/* Takes over `item`, which may be NULL. */
static void add_once(json_t *set, json_t *item)
{
	const json_t *each;
	size_t index;

	json_array_foreach(set, index, each)
		if (json_equal(each, item)) {
			json_decref(item);
			return;
		}
	json_array_append_new(set, item);
}

static void add_own_engines(const struct verification *run, json_t *sockets)
{
	const char *runtime_dir = getenv("XDG_RUNTIME_DIR");
	char path[PATH_MAX];
	struct error ignored;

	add_once(sockets, identify(run->engine_socket));
	if (flags_engine_socket(path, &ignored) == 0)
		add_once(sockets, identify(path));
	for (size_t i = 0; runtime_dir && i < COUNT(rootless_engines); i++)
		if (path_format(path, "%s/%s", runtime_dir, rootless_engines[i]) == 0)
			add_once(sockets, identify(path));
}

void check_engine_socket(struct verification *run)
{
	AUTO_JSON json_t *sockets = json_array();
	json_t *args = json_pack("[so]", "engine-socket",
				 identify(run->engine_socket) ?: json_string("0:0:"));

	if (run->broker)
		add_own_engines(run, sockets);
	for (size_t i = 0; i < COUNT(usual_engines); i++)
		add_once(sockets, identify(run->broker ? usual_engines[i] : NULL)
					  ?: json_sprintf("0:0:%s", usual_engines[i]));
	json_array_extend(args, sockets);
	probing_try(run, AS_IT_IS, args);
	if (!run->broker)
		report_add(UNTRIED, "a client cannot know the server's engine under another name");
}

void check_host_home(struct verification *run)
{
	const struct passwd *user = getpwuid(geteuid());
	glob_t others = { 0 };
	json_t *args = json_pack("[s]", "host-home");

	add_once(args, identify(getenv("HOME")));
	add_once(args, identify(user ? user->pw_dir : NULL));
	add_once(args, identify("/root"));
	glob("/home/*/", 0, NULL, &others);
	for (size_t i = 0; i < MIN(others.gl_pathc, HOMES_MAX); i++)
		add_once(args, identify(others.gl_pathv[i]));
	if (others.gl_pathc > HOMES_MAX)
		report_add(UNTRIED, "/home has more than %d directories", HOMES_MAX);
	globfree(&others);
	probing_try(run, AS_IT_IS, args);
}

/* We connect to it once ourselves, since a listener that nobody can reach would prove nothing. */
static int open_listener(uint16_t *port)
{
	AUTO_FD int listener = listen_on_loopback(port);
	AUTO_FD int control = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };

	if (listener < 0 || connect(control, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -1;
	return fd_take(&listener);
}

void check_listener(struct verification *run)
{
	uint16_t port = 0;
	AUTO_FD int listener = open_listener(&port);

	if (listener < 0)
		report_add(UNTRIED, "cannot listen on this host's loopback: %s", strerror(errno));
	else
		probing_try(run, AS_IT_IS, json_pack("[so]", "listener", json_sprintf("%u", port)));
}

void check_environment(struct verification *run)
{
	probing_try(run, AS_IT_IS,
		    json_pack("[sss]", "environment", PLANTED_NAME, getenv(PLANTED_NAME)));
}
