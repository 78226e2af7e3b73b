#include "broker/setup/warnings.h"

#include <poll.h>

#include "broker/policy/reader.h"
#include "broker/policy/spec.h"
#include "broker/setup/host.h"
#include "common/base/log.h"
#include "common/base/tree.h"
#include "common/net/address.h"
#include "common/wire/image_store.h"

#define ENGINES_TIMEOUT_MS (3 * SECOND_MS)

struct subject {
	const struct policy *policy;
	const struct profile *profile;
	const struct node *node; /* the profile's */
	uint64_t deadline_ms;
};

static void warn(const struct subject *it, const struct node *node, const char *text)
{
	const char *source = it->policy->saved.source;

	log_line("warning: %sprofile %s: %s",
		 source ? FORMAT("%s:%zu: ", source, (node ?: it->node)->line) : "",
		 it->profile->name, text);
}

/* As a launcher opens it. Whoever checks a policy may have fewer rights than the server. */
static void check_mount(const struct subject *it, const struct mount *mount)
{
	const char *host = FORMAT(
		"%.*s",
		(int)((strstr(mount->host, USER_MARK) ?: strchr(mount->host, '\0')) - mount->host),
		mount->host);
	AUTO_FD int fd = open_resolving(AT_FDCWD, host, O_PATH, RESOLVE_NO_SYMLINKS);

	if (fd < 0 && errno != EACCES)
		warn(it, mount->node,
		     FORMAT("no sandbox can start, since the mount %s %s", host,
			    errno == ELOOP ? "passes through a symbolic link; name the real path"
					   : "does not exist"));
}

/* Returns the HTTP status, which is all that is read. */
static int ask_engine(const char *socket_path, const char *path, uint64_t deadline_ms,
		      struct error *err)
{
	const char *request = FORMAT("GET %s HTTP/1.0\r\nHost: docker\r\n\r\n", path);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	char head[sizeof("HTTP/1.0 200")] = "";
	struct address address;

	if (address_of_socket_file(socket_path, &address, err) < 0)
		return -1;
	if (fd < 0 || connect(fd, &address.any, address.size) < 0 ||
	    send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
		return error_sys(err, "cannot reach its engine at %s", socket_path);
	poll(&(struct pollfd){ fd, POLLIN }, 1, (int)(deadline_ms - MIN(deadline_ms, now_ms())));
	if (read(fd, head, sizeof(head) - 1) != sizeof(head) - 1)
		return error_set(err, ERR_UNAVAILABLE, "its engine at %s does not answer",
				 socket_path);
	return (int)strtol(head + strlen("HTTP/1.0"), NULL, 10);
}

/* NULL where there is none that could be asked without starting it. */
static const char *engine_of(const struct subject *it)
{
	uint64_t backend = it->profile->backend;

	return backend == BACKEND_DOCKER || backend == BACKEND_PODMAN
		       ? spec_socket(it->policy, it->profile, backend)
		       : NULL;
}

/* False if that cannot be told. */
static bool is_missing(const struct subject *it, const char *image)
{
	const char *engine = engine_of(it);
	char state[PATH_MAX];
	struct error unknown;

	if (it->profile->backend == BACKEND_LOCAL)
		return host_state_dir(it->policy, state, &unknown) == 0 &&
		       access(FORMAT("%s/" IMAGES_DIR "/" IMAGES_NAMES "/%s", state,
				     digest_of((struct slice){ (const uint8_t *)image,
							       strlen(image) })
					     .text),
			      F_OK) < 0 &&
		       errno == ENOENT;
	/* By its short name, which Podman also finds under localhost. */
	return engine && ask_engine(engine, FORMAT("/images/%s/json", image_familiar(image)),
				    it->deadline_ms, &unknown) == 404;
}

static void check_image(const struct subject *it, const char *key, const char *image)
{
	if (image && !image_is_pattern(image) && is_missing(it, image))
		warn(it, node_child(it->node, key),
		     FORMAT("the image %s is not on this host, %s", image_familiar(image),
			    it->profile->pull == PULL_NEVER
				    ? "and the profile has `pull: never`"
				    : "so its first sandbox will have to pull it"));
}

static void check_profile(const struct subject *it)
{
	const struct profile *profile = it->profile;
	const char *engine = engine_of(it), *guest = profile->vm.image;
	struct error err;

	for (size_t i = 0; i < profile->mounts.count; i++)
		check_mount(it, &profile->mounts.items[i]);
	if (guest && access(FORMAT("%s/recipe", guest), F_OK) < 0 && errno != EACCES)
		warn(it, node_child(it->node, "vm_image"),
		     FORMAT("there is no guest image; run: cordon vm-image build --output %s",
			    guest));
	if (engine && ask_engine(engine, "/_ping", it->deadline_ms, &err) < 0) {
		warn(it, NULL, FORMAT("its images are not checked: %s", err.message));
		return;
	}
	for (size_t i = 0; i < profile->images.count; i++)
		check_image(it, "images", profile->images.items[i]);
	for (size_t i = 0; i < profile->languages.count; i++)
		check_image(it, "languages", profile->languages.items[i].image);
}

void warn_of_missing(const struct policy *policy)
{
	struct subject it = { policy, policy->profiles,
			      node_child(policy->document, "profiles")->first,
			      now_ms() + ENGINES_TIMEOUT_MS };

	for (; it.node; it.node = it.node->next, it.profile++)
		check_profile(&it);
}

void warn_of_clear_keys(const struct policy *policy)
{
	struct address address;
	struct error checked;

	for (size_t i = 0; !policy->tls.key_path && i < policy->listen.count; i++)
		if (address_parse(policy->listen.items[i], &address, &checked) == 0 &&
		    !address_is_local(&address))
			log_line("warning: listen: at %s, " CLEAR_KEYS_WARNING,
				 policy->listen.items[i]);
}
