/* No message may quote the file or a helper's output, which hold passwords. */
#include "common/wire/login.h"

#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/base64.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/image_store.h"

#define FILE_MAX MIB
#define ANSWER_MAX (64 * KIB)
#define HELPER_TIMEOUT_MS MINUTE_MS

/* No account's and no sandbox's. The one before it is skopeo's, which reads what registries send.
 */
#define HELPER_UID (ID_BLOCKS_START + 1)

/* What Docker calls its own registry when it stores a login. */
#define HUB_URL "https://index.docker.io/v1/"
#define TOKEN_USER "<token>"

#define REGISTRY_OF(image) FORMAT("%.*s", (int)strcspn((image), "/"), (image))
#define REPOSITORY_OF(image) FORMAT("%.*s", repository_length(image), (image))

static int repository_length(const char *image)
{
	size_t registry = strcspn(image, "/");

	return (int)(registry + strcspn(image + registry, ":@"));
}

/* How much of the repository's name a key covers, or 0. A key is a host, a path or a URL. */
static size_t coverage(const char *key, const char *repository)
{
	const char *name = after_prefix(key, "https://") ?: after_prefix(key, "http://") ?: key;
	char *scope = FORMAT("%s", name), *path = scope + strcspn(scope, "/");

	for (char *end = path + strlen(path); end > path && end[-1] == '/';)
		*--end = '\0';
	/* In a URL these are the registry's API, and not a part of it. */
	if (name != key && (streq(path, "/v1") || streq(path, "/v2")))
		*path = '\0';
	if (path_is_within(scope, "index.docker.io") ||
	    path_is_within(scope, "registry-1.docker.io"))
		scope = strchr(scope, '.') + 1;
	return *scope && path_is_within(repository, scope) ? strlen(scope) : 0;
}

/* Beside a helper, `docker login` leaves an entry with nothing in it. */
static bool is_filled(const json_t *entry)
{
	return json_string_length(entry) || *json_text_or(entry, "auth", "") ||
	       *json_text_or(entry, "password", "") || *json_text_or(entry, "identitytoken", "");
}

struct match {
	const char *key;
	const json_t *entry;
	size_t length;
};

static struct match narrowest(json_t *entries, const char *repository)
{
	struct match best = { 0 };
	const char *key;
	json_t *entry;

	json_object_foreach(entries, key, entry) {
		size_t length = is_filled(entry) ? coverage(key, repository) : 0;

		if (length > best.length)
			best = (struct match){ key, entry, length };
	}
	return best;
}

static json_t *secret_of(const char *user, const char *password)
{
	return streq(user, TOKEN_USER)
		       ? json_pack("{ss}", "identitytoken", password)
		       : json_pack("{ss ss}", "username", user, "password", password);
}

static json_t *read_entry(const json_t *entry)
{
	const char *token = json_text_or(entry, "identitytoken", "");
	const char *encoded = json_text_or(entry, "auth", "");
	AUTO_BUFFER struct buffer pair = { 0 };

	if (*token)
		return secret_of(TOKEN_USER, token);
	if (!*encoded)
		return secret_of(json_text_or(entry, "username", ""),
				 json_text_or(entry, "password", NULL));
	if (base64_decode(slice_of_text(encoded), &pair) < 0 || buffer_append(&pair, "", 1) < 0)
		return NULL;

	char *password = unconst(buffer_bytes(&pair));
	const char *user = strsep(&password, ":");

	return secret_of(user, password);
}

/* Root's helper gets nothing of root's. Its home is the file's directory. */
static _Noreturn void become_helper(const char *path, const char *file, int socket)
{
	static const char *const of_user[] = { HELPER_VARIABLES, GO_NETWORK_VARIABLES, NULL };
	static const char *const of_root[] = { GO_NETWORK_VARIABLES, NULL };
	bool is_root = geteuid() == 0;
	const char *env[COUNT(of_user) + 2] = { "PATH=" SYSTEM_DIRECTORIES,
						FORMAT("HOME=%s", dirname(FORMAT("%s", file))) };
	struct error ignored;

	system_inherit(env + 1 + is_root, is_root ? of_root : of_user);
	if (setsid() >= 0 && chdir("/") == 0 &&
	    process_prepare_child((int[]){ socket, socket, -1 }, 3) == 0 &&
	    (!is_root || process_become(HELPER_UID, HELPER_UID, &ignored) == 0) &&
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
		execve(path, unconst((const char *[]){ path, "get", NULL }), unconst(env));
	_exit(EXIT_REFUSED);
}

/* An agent that the helper starts may keep its output open, so a whole value ends the wait too. */
static json_t *await_answer(int socket, struct buffer *said)
{
	uint64_t deadline_ms = now_ms() + HELPER_TIMEOUT_MS;
	json_t *answer = NULL;

	for (uint64_t now;
	     !answer && buffer_size(said) < ANSWER_MAX && (now = now_ms()) < deadline_ms;) {
		uint8_t *room = buffer_reserve(said, ANSWER_MAX);
		int ready = poll(&(struct pollfd){ socket, POLLIN }, 1, (int)(deadline_ms - now));
		ssize_t got = room && ready > 0 ? read(socket, room, ANSWER_MAX) : -1;

		if (got <= 0)
			break;
		buffer_commit(said, (size_t)got);
		answer = json_loadb((const char *)buffer_bytes(said), buffer_size(said), 0, NULL);
	}
	return answer;
}

static int ask_helper(struct login *login, const char *file, const char *name, const char *server)
{
	static const char none[] = "credentials not found";
	struct error *err = &login->trouble;
	AUTO_BUFFER struct buffer said = { 0 };
	char path[PATH_MAX];
	AUTO_FD int far = -1;

	if (!text_is_name(name))
		return error_set(err, ERR_UNAVAILABLE, "a helper's name is " NAME_RULE);
	if (system_find(FORMAT("docker-credential-%s", name), path, err) < 0)
		return -1;

	AUTO_FD int socket = process_socket_pair(SOCK_STREAM, &far, err);
	pid_t pid = socket < 0 || write_all(socket, server, strlen(server)) < 0 ||
				    shutdown(socket, SHUT_WR) < 0
			    ? -1
			    : fork();

	if (pid < 0)
		return error_sys(err, "start %s", path);
	if (pid == 0)
		become_helper(path, file, far);
	fd_close(&far);

	AUTO_JSON json_t *answer = await_answer(socket, &said);
	const char *secret = json_text_or(answer, "Secret", NULL);

	kill(pid, SIGKILL);
	kill(-pid, SIGKILL);
	waitpid(pid, NULL, 0);
	if (secret && *secret)
		login->secret = secret_of(json_text_or(answer, "Username", ""), secret);
	if (secret || memmem(buffer_bytes(&said), buffer_size(&said), none, strlen(none)))
		return 0;
	error_set(err, ERR_UNAVAILABLE, "`%s get` gave no login for %s", path, server);
	return geteuid() == 0 ? error_append(err, "; under root it runs as uid %u", HELPER_UID)
			      : -1;
}

/* Docker takes a file with nothing in it for one with no logins. */
static json_t *read_config(const char *file)
{
	AUTO_FD int fd = open(file, O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };

	if (fd < 0 || read_all(fd, &text, FILE_MAX) < 0 || buffer_append(&text, "", 1) < 0)
		return NULL;

	const char *start = (const char *)buffer_bytes(&text);

	return start[strspn(start, " \t\r\n")] ? json_loads(start, 0, NULL) : json_object();
}

int login_find(struct login *login, const char *file, const char *image, struct error *err)
{
	AUTO_JSON json_t *config = *file ? read_config(file) : json_object();
	const char *registry = REGISTRY_OF(image), *repository = REPOSITORY_OF(image);
	const char *server = streq(registry, "docker.io") ? HUB_URL : registry;
	struct match stored = narrowest(json_object_get(config, "auths"), repository);
	struct match helped = narrowest(json_object_get(config, "credHelpers"), repository);

	if (!json_is_object(config))
		return error_set(err, ERR_UNAVAILABLE,
				 "registry_auth: %s is unreadable or not JSON", file);
	if (helped.length && helped.length >= stored.length)
		ask_helper(login, file, json_string_value(helped.entry) ?: "",
			   helped.length > strlen(registry) ? helped.key : server);
	else if (stored.length && !(login->secret = read_entry(stored.entry)))
		return error_set(err, ERR_UNAVAILABLE,
				 "registry_auth: the entry for %.200s is damaged", stored.key);
	else if (!stored.length && *json_text_or(config, "credsStore", ""))
		ask_helper(login, file, json_text_or(config, "credsStore", ""), server);
	return 0;
}

/* skopeo reads only `auth`, and heeds a token only beside one. */
json_t *login_as_config(const struct login *login, const char *image)
{
	AUTO_BUFFER struct buffer pair = { 0 };
	AUTO_BUFFER struct buffer encoded = { 0 };

	if (!login->secret)
		return json_object();
	if (buffer_printf(&pair, "%s:%s", json_text_or(login->secret, "username", TOKEN_USER),
			  json_text_or(login->secret, "password", "")) < 0 ||
	    base64_encode(buffer_slice(&pair), &encoded) < 0)
		return NULL;
	return json_pack("{s{s{ss% sO*}}}", "auths", REPOSITORY_OF(image), "auth",
			 buffer_bytes(&encoded), buffer_size(&encoded), "identitytoken",
			 json_object_get(login->secret, "identitytoken"));
}

int login_advise(const struct login *login, struct error *err)
{
	if (*login->trouble.message)
		return error_append(err, "; it had no login, since %s", login->trouble.message);
	return error_append(err, "; check its name, or log in (`docker login`; in a policy, "
				 "`registry_auth`)");
}

void login_done(struct login *login)
{
	json_decref(login->secret);
}
