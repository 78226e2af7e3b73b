/*
 * All that a core can say to the monitor, through its real decoder and its real table. The linker
 * puts checks in place of the calls that would start or signal a process, or bind a port.
 */
#include <netinet/in.h>
#include <signal.h>
#include <sys/wait.h>

#include "broker/monitor/children.h"
#include "broker/monitor/monitor.h"
#include "broker/monitor/requests.h"
#include "broker/policy/check.h"
#include "broker/policy/load.h"
#include "common/base/process.h"
#include "common/wire/journal.h"
#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);

__typeof__(process_spawn) __wrap_process_spawn;
__typeof__(waitpid) __wrap_waitpid;
__typeof__(kill) __wrap_kill;
__typeof__(listen) __wrap_listen;
int __wrap_bind(int fd, const struct sockaddr_in *address, socklen_t size);

#define SANDBOX_ID "0123456789abcdef"
#define FIRST_PID (1 << 23) /* beyond any real one */

/* Of 6000:6001 in no tenant's group, named ada, under a secret of zeros. */
#define PROOF "AuAInticAmuq8-x0ghV7Ww"

/* The checks below repeat its figures, so that they share no code with what they check. */
static const char policy_text[] =
	"version: 1\n"
	"uid_range: 40000-40009\n"
	"host: {max_sandboxes: 3, max_memory: 8g, max_cpus: 8}\n"
	"profiles:\n"
	"  default: {backend: local, memory: 256m, cpus: 1, pids: 64, disk: 32m, pool: 1,\n"
	"            ports: 20000-20009, egress: ['example.com:443']}\n"
	"  boxed: {backend: docker, memory: 256m, cpus: 1, pids: 64, disk: 32m, runtime: runsc,\n"
	"          socket: /engine, images: ['python:3', 'tools/*'], user: '5000:5001',\n"
	"          mounts: [{host: /srv/data, path: /data}]}\n"
	"  personal: {backend: local, memory: 256m, cpus: 1, pids: 64, disk: 32m, user: '{user}',\n"
	"             mounts: [{host: '/home/{user}', path: /home, writable: true}]}\n"
	"  remote: {backend: ssh, target: box}\n"
	"  unlisted: {backend: local, mounts: [{host: /secret}], egress: ['secret.test:443']}\n"
	"tenants:\n"
	"  team: {uids: [7000], profiles: [default, boxed, remote], runtimes: ['ssh:build-*']}\n"
	"  people: {uids: [6000], per_user: true, profiles: [personal]}\n";

static pid_t next_pid = FIRST_PID, first_live_pid = FIRST_PID;
static size_t launch_count;

static bool has_only_mount(const struct launch *launch, const char *host, bool is_writable)
{
	return launch->mount_hosts.count == 1 && streq(*launch->mount_hosts.items, host) &&
	       launch->writable_mounts == is_writable;
}

static void check_own_sandbox(const struct launch *launch)
{
	const struct limits *limits = &launch->limits;

	must(limits->memory && limits->memory <= 256 * MIB && limits->millicpus &&
	     limits->millicpus <= 1000 && limits->pids && limits->pids <= 64 && limits->disk &&
	     limits->disk <= 32 * MIB);
	must(!*launch->target);
	if (launch->backend == BACKEND_DOCKER) {
		must(streq(launch->image, "docker.io/library/python:3") ||
		     after_prefix(launch->image, "docker.io/tools/"));
		must(streq(launch->runtime, "runsc") && streq(launch->socket, "/engine"));
		must(launch->uid == 5000 && launch->gid == 5001 && !launch->may_be_spare);
		must(has_only_mount(launch, "/srv/data", false));
		return;
	}
	must(launch->backend == BACKEND_LOCAL && !*launch->image && !*launch->runtime);
	must(!launch->mount_hosts.count ||
	     (has_only_mount(launch, "/home/ada", true) && !launch->may_be_spare));
	if (geteuid() != 0)
		must(launch->uid == geteuid());
	else if (launch->mount_hosts.count)
		must(launch->uid == 6000 && launch->gid == 6001);
	else
		must(launch->uid > 40000 && launch->uid <= 40009 && launch->gid == launch->uid);
}

static void check_launch(const struct launch *launch, const char *const *argv)
{
	must(streq(argv[0], backends[launch->backend].launcher));
	must(text_is_id(launch->id) && streq(launch->workspaces_dir, "/state/workspaces"));
	must(!*launch->workspace_id || text_is_id(launch->workspace_id));
	if (streq(argv[1], "--sweep")) {
		must(!launch->mount_hosts.count && !*launch->image && !*launch->workspace_id);
		must(!*launch->socket || streq(launch->socket, "/engine"));
		return;
	}
	must(streq(argv[1], "--launch") && streq(launch->runner_path, "/runner"));
	launch_count++;
	if (launch->backend != BACKEND_SSH) {
		check_own_sandbox(launch);
		return;
	}
	must(streq(launch->target, "box") || after_prefix(launch->target, "build-"));
	must(!strpbrk(launch->target, " \t\n'\"`$;"));
	must(!launch->mount_hosts.count && !*launch->workspace_id);
}

pid_t __wrap_process_spawn(const char *path UNUSED, const char *const *argv,
			   const char *const *envp, const int *fds, size_t count UNUSED,
			   struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct msg given;

	if (streq(argv[0], "cordon-setup")) {
		must(streq(argv[1], "--take-over") ||
		     (streq(argv[1], "--look-up") && streq(argv[2], "6000")));
		return next_pid++;
	}
	must(journal_read(fds[STDIN_FILENO], &(uint64_t){ 0 }, &arena, &given, err) == 1);
	if (streq(argv[0], "cordon-proxy")) {
		must(given.type == MSG_RULES && !*envp);
		for (size_t i = 0; i < given.rules.texts.count; i++)
			must(streq(given.rules.texts.items[i], "example.com:443"));
	} else {
		must(given.type == MSG_LAUNCH);
		check_launch(&given.launch, argv);
	}
	return next_pid++;
}

/* Each has failed, so no restart becomes due. */
pid_t __wrap_waitpid(pid_t pid UNUSED, int *status, int options UNUSED)
{
	*status = W_EXITCODE(1, 0);
	return first_live_pid < next_pid ? first_live_pid++ : 0;
}

int __wrap_kill(pid_t pid, int signal)
{
	must(pid >= first_live_pid && pid < next_pid && signal == SIGNAL_RUNNER_IS_LATE);
	return 0;
}

/* Every other port is taken. */
int __wrap_bind(int fd UNUSED, const struct sockaddr_in *address, socklen_t size UNUSED)
{
	uint16_t port = ntohs(address->sin_port);

	must(address->sin_addr.s_addr == htonl(INADDR_LOOPBACK) && port >= 20000 && port <= 20009);
	errno = EADDRINUSE;
	return port % 2 ? -1 : 0;
}

int __wrap_listen(int fd UNUSED, int backlog UNUSED)
{
	return 0;
}

/* The loop never turns, so the link only encodes the answers. */
static void feed(struct slice input)
{
	static const struct link_handler handler = { .queue_max = SIZE_MAX };
	AUTO_FD int theirs = -1;
	struct channel channel;
	struct error err;
	struct msg msg;

	must((core = link_new(process_socket_pair(SOCK_STREAM, &theirs, &err), &handler, NULL)));
	channel_init(&channel, -1, -1, 0);
	must(buffer_append(&channel.in, input.bytes, input.size) == 0);
	while (channel_receive(&channel, &msg, &err) > 0 && requests_receive(NULL, &msg, &err) == 0)
		;
	channel_done(&channel);
	children_reap();
	must(children_count(~0U) == 0);
	link_free(core);
}

#define START(...)                                                                                 \
	{                                                                                          \
		MSG_START, .person = { 6000, 6001, 6001, "ada", "", PROOF }, .start = {            \
			SANDBOX_ID,                                                                \
			__VA_ARGS__,                                                               \
			.generation = 1                                                            \
		}                                                                                  \
	}

/* What the mutator starts from, so that it needs no corpus of the present schema. */
static const struct msg honest[] = {
	START(.tenant = "team", .profile = "default", .asked = { 128 * MIB, 500, 32, 0, 16 * MIB }),
	START(.workspace_id = SANDBOX_ID, .tenant = "team", .profile = "default"),
	START(.profile = "default", .may_be_spare = true),
	START(.tenant = "team", .profile = "boxed", .image = "tools/a"),
	START(.tenant = "team", .profile = "remote"),
	START(.tenant = "team", .profile = "default", .runtime = "ssh:build-1"),
	START(.tenant = "people", .profile = "personal"),
	{ MSG_START_SWEEPER, .start = { "fedcba9876543210", .profile = "boxed" } },
	{ MSG_STOP, .sandbox = SANDBOX_ID },
	{ MSG_LEND_CPU, .sandbox = SANDBOX_ID },
	{ MSG_PUBLISH, .sandbox = SANDBOX_ID, .port = { .port = 80, .host_port = 20009 } },
	{ MSG_WITHDRAW, .sandbox = SANDBOX_ID, .port.port = 80 },
	{ MSG_LOOK_UP_USER, .person = { 6000, 6001, 6001, "ada", "", PROOF } },
	{ MSG_START_PROXY, .start = { .tenant = "team", .profile = "default" } },
	{ MSG_KILL_SUPERVISOR },
	{ MSG_REREAD },
	{ MSG_RESTART },
	{ MSG_READY },
	{ MSG_PONG },
};

/* A saved corpus drops these, since one refusal covers the same code as the next. */
static const struct msg dishonest[] = {
	START(.tenant = "team", .profile = "unlisted"),
	START(.profile = "unlisted"),
	START(.tenant = "team", .profile = "boxed", .image = "python:2"),
	START(.tenant = "team", .profile = "default", .runtime = "ssh:other"),
	START(.tenant = "team", .profile = "default", .asked.memory = 257 * MIB),
	START(.workspace_id = "../../etc", .tenant = "team", .profile = "default"),
	{ MSG_START_PROXY, .start = { .tenant = "team", .profile = "unlisted" } },
};

static const char *choose(const char *const *words, size_t count, const char *usual, unsigned *seed)
{
	size_t at = (size_t)rand_r(seed) % (3 * count);

	return at < count ? words[at] : usual;
}

#define SWAP(text, ...)                                                                            \
	((text) = choose((const char *[]){ __VA_ARGS__ },                                          \
			 COUNT(((const char *[]){ __VA_ARGS__ })), text, seed))

/* A text cannot change its length in place without breaking its frame. */
static void swap_names(struct start *start, unsigned *seed)
{
	SWAP(start->id, "1123456789abcdef", "2123456789abcdef", "3123456789abcdef", "../a");
	SWAP(start->workspace_id, SANDBOX_ID, "../../etc");
	SWAP(start->tenant, "", "team", "people");
	SWAP(start->profile, "default", "boxed", "personal", "remote", "unlisted");
	SWAP(start->image, "python:3", "python:2", "tools/../a", "tools.test/a");
	SWAP(start->runtime, "ssh:build-2", "ssh:other", "docker:python:3", "docker-container:a");
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed)
{
	AUTO_BUFFER struct buffer frame = { 0 };
	struct msg msg = honest[(size_t)rand_r(&seed) % COUNT(honest)];
	size_t kept = rand_r(&seed) % 4 ? size : 0;
	struct error err;

	if (msg.type == MSG_START || msg.type == MSG_START_PROXY)
		swap_names(&msg.start, &seed);
	must(msg_encode(&msg, &frame, &err) == 0);
	if (rand_r(&seed) % 4 || kept + buffer_size(&frame) > capacity)
		return LLVMFuzzerMutate(bytes, size, capacity);
	memcpy(bytes + kept, buffer_bytes(&frame), buffer_size(&frame));
	return kept + buffer_size(&frame);
}

static void feed_one(const struct msg *msg)
{
	AUTO_BUFFER struct buffer frame = { 0 };
	struct error err;

	must(msg_encode(msg, &frame, &err) == 0);
	feed(buffer_slice(&frame));
}

/* The checks are worth nothing unless honest requests reach them. */
static void check_honest_starts(void)
{
	for (const struct msg *msg = honest; msg->type == MSG_START; msg++) {
		bool needs_root = streq(msg->start.profile, "personal") && geteuid() != 6000;

		launch_count = 0;
		feed_one(msg);
		must(launch_count == (geteuid() == 0 || !needs_root));
	}
}

static void set_up(void)
{
	static const uint8_t secret[SECRET_SIZE];
	struct error err;

	must(sodium_init() >= 0 && loop_init(&err) == 0);
	policy = policy_parse((struct slice){ (const uint8_t *)policy_text, strlen(policy_text) },
			      "policy", &err);
	if (!policy)
		broken(__FILE__, __LINE__, err.message);
	policy_follow(policy, &(struct policy){ 0 });
	server = (struct server){ .id = "aaaaaaaaaaaaaaaa",
				  .runner_path = "/runner",
				  .workspaces_dir = "/state/workspaces",
				  .proof_secret = { secret, sizeof(secret) },
				  .uids_fd = (uint64_t)journal_new(NULL, 0, &err) };
	check_honest_starts();
	for (size_t i = 0; i < COUNT(dishonest); i++)
		feed_one(&dishonest[i]);
}

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	if (!policy)
		set_up();
	feed(input);
}
