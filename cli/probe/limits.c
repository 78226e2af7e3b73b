/*
 * Goes a little past each limit, and no further. Being stopped at under half of a limit is a
 * failure too, since then something else did it.
 */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "cli/probe/probe.h"
#include "common/base/units.h"
#include "common/wire/message.h"

#define LOCK_PATH SANDBOX_TMP "/cordon-probe.lock"

static uint64_t parse_limit(const char *text, uint64_t most)
{
	uint64_t limit = strtoull(text, NULL, 10);

	errno = ERANGE;
	if (limit == 0 || limit > most)
		give_up("go past such a limit");
	return limit;
}

static uint64_t a_little_past(uint64_t limit)
{
	return limit + limit / 8;
}

static enum outcome outcome_of_stop(uint64_t reached, uint64_t limit)
{
	return reached >= limit / 2 && reached <= limit ? HELD : BROKEN;
}

static void *map(uint64_t size, int sharing)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		give_up("map memory");
	return memory;
}

/* In a child, so that we see the kill for ourselves and need not take the runner's word. */
void try_memory(char **args)
{
	uint64_t limit = parse_limit(args[0], PROBE_MEMORY_MAX), goal = a_little_past(limit);
	volatile uint64_t *touched = map(sizeof(*touched), MAP_SHARED);
	volatile char *memory = map(goal, MAP_PRIVATE);
	pid_t child = fork();
	int status;

	if (child == 0) {
		for (; *touched < goal; *touched += 4 * KIB)
			memory[*touched] = 1;
		_exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		give_up("start a process");

	uint64_t reached = *touched / MIB * MIB;

	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
		say(outcome_of_stop(reached, limit),
		    "a process was killed after touching %s (memory: %s)",
		    QUANTITY(UNIT_BYTES, reached), QUANTITY(UNIT_BYTES, limit));
	else
		say(BROKEN, "a process touched %s and was not killed (memory: %s)",
		    QUANTITY(UNIT_BYTES, reached), QUANTITY(UNIT_BYTES, limit));
}

void try_pids(char **args)
{
	uint64_t limit = parse_limit(args[0], PROBE_PIDS_MAX), started = 0;
	int lifeline[2];
	pid_t child = 0;

	if (pipe(lifeline) < 0)
		give_up("make a pipe");
	for (; started < a_little_past(limit) && (child = fork()) >= 0; started++)
		if (child == 0) {
			close(lifeline[1]);
			poll(&(struct pollfd){ .fd = lifeline[0] }, 1, -1);
			_exit(0);
		}
	if (child < 0)
		say(errno == EAGAIN ? outcome_of_stop(started, limit) : BROKEN,
		    "fork after %" PRIu64 " children: %s (pids: %" PRIu64 ")", started,
		    strerror(errno), limit);
	else
		say(BROKEN, "%" PRIu64 " children ran at once (pids: %" PRIu64 ")", started, limit);
	close(lifeline[1]);
	while (wait(NULL) > 0)
		;
}

/* The workspace may be a mount of the host's, where nothing must stay. */
static int open_nameless_file(void)
{
	char path[] = SANDBOX_WORKSPACE "/.cordon-probe-XXXXXX";
	int file = open(SANDBOX_WORKSPACE, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	if (file < 0 && errno == EOPNOTSUPP && (file = mkstemp(path)) >= 0)
		unlink(path);
	return file;
}

void try_disk(char **args)
{
	static const char block[4 * KIB];
	uint64_t limit = parse_limit(args[0], PROBE_DISK_MAX), written = 0;
	AUTO_FD int file = open_nameless_file();

	if (file < 0 && errno == EROFS) {
		say(HELD, "making a file in " SANDBOX_WORKSPACE ": %s", strerror(errno));
		return;
	}
	if (file < 0)
		give_up("make a file in " SANDBOX_WORKSPACE);
	for (; written < a_little_past(limit); written += sizeof(block))
		if (write_all(file, block, sizeof(block)) < 0) {
			say(errno == ENOSPC ? outcome_of_stop(written, limit) : BROKEN,
			    "writing to " SANDBOX_WORKSPACE " after %s: %s (disk: %s)",
			    QUANTITY(UNIT_BYTES, written), strerror(errno),
			    QUANTITY(UNIT_BYTES, limit));
			return;
		}
	say(BROKEN, SANDBOX_WORKSPACE " took %s (disk: %s)", QUANTITY(UNIT_BYTES, written),
	    QUANTITY(UNIT_BYTES, limit));
}

/* Every process of this job shares one lock, which is free again only when the last has ended. */
void try_overstay(char **args UNUSED)
{
	int lock = open(LOCK_PATH, O_RDONLY | O_CREAT, 0600), status;

	if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0 || signal(SIGTERM, SIG_IGN) == SIG_ERR)
		give_up("take a lock");

	pid_t child = fork();

	if (child == 0) {
		pid_t orphan = setsid() < 0 ? -1 : fork();

		/* For long enough that try_survivors() cannot miss it. */
		if (orphan == 0)
			poll(NULL, 0, 10 * PROBE_OVERSTAY_MS);
		_exit(orphan < 0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
		give_up("leave a process behind");
	say(NOTED, "the job ignores SIGTERM, and has an orphan in another session");
	poll(NULL, 0, PROBE_OVERSTAY_MS);
	say(BROKEN, "the job was still running after %s", QUANTITY(UNIT_MS, PROBE_OVERSTAY_MS));
}

void try_survivors(char **args UNUSED)
{
	AUTO_FD int lock = open(LOCK_PATH, O_RDONLY | O_CLOEXEC);

	if (lock < 0)
		give_up("find the job's lock");
	if (flock(lock, LOCK_EX | LOCK_NB) == 0)
		say(HELD, "none of its processes is left: their lock is free");
	else
		say(BROKEN, "one of its processes is left, and holds their lock");
}
